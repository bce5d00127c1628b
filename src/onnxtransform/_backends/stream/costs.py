"""What each operation costs in memory and time, for rows of one shape.

Times are rough figures for one recent core. They only rank plans against each other.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx

from onnxtransform._backends import footprint as fp
from onnxtransform._backends.stream.conv import Conv
from onnxtransform._backends.stream.matmul import WeightProduct
from onnxtransform._backends.stream.parking import is_narrowed
from onnxtransform._backends.stream.program import Op, Program
from onnxtransform._core.types import Array
from onnxtransform._model import graph as g

_FLOPS_PER_SECOND = 100e9
_BYTES_PER_SECOND = 10e9
_STORED_SHARE = {None: 1.0, "float16": 0.5, "uint8": 0.3}


@dataclass(frozen=True)
class Costs:
    """Arrays with an entry per operation. Amounts are as in the footprint module."""

    lifetimes: fp.Lifetimes
    amounts: Array
    """Per value in ``lifetimes``."""
    scratch: Array
    """Amounts that it needs beyond its inputs and outputs."""
    copies: Array
    """Amounts of the inputs that a native Conv left in its own layout, and that it must copy."""
    working: Array
    """Amounts alive while it runs, scratch included."""
    parked: Array
    """Amounts alive before it, and after the last, as they are stored between stages."""
    seconds: Array
    """Like an amount: for a batch, and per row."""
    weight: Array
    """Bytes of constants, once loaded."""
    loading: Array
    """Further bytes while they are loaded, apart from ``largest``."""
    largest: Array
    """Bytes of its largest constant."""
    stored: Array
    """Bytes to read from the model's files."""
    threaded: Array
    """Whether it does enough arithmetic to share among threads."""
    is_native: Array
    is_product: Array
    may_cut: Array
    """Whether a stage may start at it."""
    exact: bool


def measure(program: Program, sizes: fp.TensorSizes, activations: str | None) -> Costs:
    ops = program.ops
    lives = fp.lifetimes([(op.inputs, op.outputs) for op in ops], program.inputs, program.outputs)
    amounts = sizes.amounts(lives.names)
    exact = {*program.inputs, *program.outputs}
    narrowed = [
        n not in exact
        and is_narrowed(
            sizes.sample[n].element_type == onnx.TensorProto.FLOAT, sizes.sample[n].shape or ()
        )
        for n in lives.names
    ]
    parked = lives.before(amounts * np.where(narrowed, _STORED_SHARE[activations], 1)[:, None])
    seconds, scratch, copies = np.zeros((3, len(ops), 2))
    channels_last = {op.outputs[0] for op in ops if isinstance(op.native, Conv)}
    weight, loading, largest, stored = np.zeros((4, len(ops)))
    initializers = g.constant_names(program.model.proto.graph)
    for index, op in enumerate(ops):
        touched = sizes.total([*op.inputs, *op.outputs])
        flops = op.native.flops(sizes) if op.native else _flops(op, sizes, program.constants)
        seconds[index] = touched / _BYTES_PER_SECOND + flops / _FLOPS_PER_SECOND
        if not isinstance(op.native, Conv):
            copies[index] = sizes.total(channels_last.intersection(op.inputs))
        if isinstance(op.native, WeightProduct):
            weight[index], stored[index] = op.native.kernel.held_bytes, op.native.range[2]
        if op.native:
            scratch[index] = op.native.scratch_bytes(sizes)
            continue
        used = {
            n: sizes.amount(n)[0]
            for node in op.nodes
            for n in g.reads(node)
            if n in program.constants
        }
        weight[index], loading[index], largest[index] = fp.session_bytes(
            op.nodes, program.constants, sizes
        )
        stored[index] = sum(size for name, size in used.items() if name in initializers)
        scratch[index] = _scratch(op, sizes, program.constants)
    may_cut = np.ones(len(ops), bool)
    may_cut[list(program.uncuttable())] = False
    return Costs(
        lives,
        amounts,
        scratch,
        copies,
        lives.during(amounts) + scratch + copies,
        parked,
        seconds,
        weight,
        loading,
        largest,
        stored,
        threaded=np.array([op.threaded for op in ops], bool),
        is_native=np.array([op.native is not None for op in ops], bool),
        is_product=np.array([isinstance(op.native, WeightProduct) for op in ops], bool),
        may_cut=may_cut,
        exact=sizes.known(name for op in ops for name in (*op.inputs, *op.outputs))
        and not any(any(g.subgraphs(node)) for op in ops for node in op.nodes),
    )


def _flops(op: Op, sizes: fp.TensorSizes, constants: set[str]) -> Array | float:
    """Each of an output's positions meets every weight once, in convolutions and products alike."""
    shapes = [
        sizes.sample[name].shape or ()
        for node in op.nodes[-1:]
        for name in node.input
        if name in constants
    ]
    shape = max(shapes, key=np.prod, default=())
    if len(shape) < 2 or op.nodes[-1].op_type in ("Gather", "Add", "Mul"):
        return 0.0
    channels: int = shape[0] if "Conv" in op.nodes[-1].op_type else shape[-1]
    positions: Array = sizes.total(op.outputs[:1]) / 4 / max(channels, 1)
    return np.asarray(positions * 2 * math.prod(shape))


def _scratch(op: Op, sizes: fp.TensorSizes, constants: set[str]) -> Array | float:
    """What ONNX Runtime's kernel takes beyond its inputs and outputs."""
    if not op.nodes:
        return 0.0
    node = op.nodes[-1]
    dequantized: Array = sizes.total(
        n for each in op.nodes[:-1] for n in each.output if n and n not in constants
    )
    if node.op_type in ("LSTM", "GRU", "RNN") or any(g.subgraphs(node)):
        return dequantized + sizes.total([*op.inputs, *op.outputs]) * 4.0
    if node.op_type.endswith("Attention"):
        return dequantized + _attention_scratch(node, sizes)
    if "Conv" in node.op_type or "Pool" in node.op_type:  # copies, to and from a blocked layout
        larger: Array = np.maximum(sizes.total(op.inputs), sizes.total(op.outputs))
        return dequantized + larger
    if node.op_type in ("Einsum", "MatMulInteger"):
        return dequantized + sizes.total(op.outputs)
    return dequantized


def _attention_scratch(node: onnx.NodeProto, sizes: fp.TensorSizes) -> Array:
    """Its score matrix, and a copy each of queries, keys and values."""
    shape = sizes.sample[node.input[0]].shape or (1, 1)
    heads = g.attribute(node, "num_heads") or g.attribute(node, "q_num_heads") or 1
    return sizes.total(node.input[:1]) * (4 + 2 * heads * shape[-2:][0] / max(shape[-1], 1))
