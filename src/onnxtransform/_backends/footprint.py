"""How much memory a graph's tensors take as it runs.

An amount is a pair (bytes whatever the batch, bytes per row), along the last axis of an array.
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnxtransform._backends.session import Session
from onnxtransform._backends.settings import Settings
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import Array
from onnxtransform._model import graph as g
from onnxtransform._model.shapes import ShapeInference

_RANDOM = ("Random", "Multinomial", "Bernoulli", "Dropout")
# What a node takes in protobuf objects and in a session, apart from its tensors. A forest is one
# node whose attributes are parsed several times over, into wider types.
NODE_BYTES, ATTRIBUTE_FACTOR = 1024, 12
_READ_IN_PLACE = {"Gather", "Add", "Sub", "Mul", "Div", "Identity", "Cast", "DequantizeLinear"}


class TensorSizes:
    """Every tensor's size, for batches of one row shape."""

    def __init__(self, inference: ShapeInference, shape: BatchShape) -> None:
        self._fixed = bool(shape.fixed_rows)
        # Not one row, for which Squeeze and broadcasting may take other paths.
        self.sample = inference.sizes(shape.at(shape.fixed_rows or 2))
        self._double = self.sample if self._fixed else inference.sizes(shape.at(4))

    def amount(self, name: str) -> tuple[float, float]:
        small, large = self.sample[name].nbytes, self._double[name].nbytes
        per_row = max(large - small, 0) / 2
        return max(small - 2 * per_row, 0), per_row

    def amounts(self, names: Iterable[str]) -> Array:
        return np.array([*map(self.amount, names)], float).reshape(-1, 2)

    def total(self, names: Iterable[str]) -> Array:
        return self.amounts(names).sum(axis=0)  # type: ignore[no-any-return]

    def known(self, names: Iterable[str]) -> bool:
        return all(self.sample[name].shape is not None for name in names)


def at(amounts: Array, rows: float) -> Array:
    return amounts[..., 0] + rows * amounts[..., 1]


def rows_within(amounts: Array, budget: float | Array) -> int:
    """The most rows for which every amount stays within its budget."""
    room = (budget - amounts[..., 0]) / np.maximum(amounts[..., 1], 1e-9)
    return int(np.clip(np.min(room, initial=2**40), 0, None))


class Lifetimes(NamedTuple):
    """For each value: the step that makes it (-1 for an input), and the last that needs it."""

    names: list[str]
    first: Array
    last: Array
    steps: int

    def during(self, amounts: Array) -> Array:
        """What is alive while each step runs."""
        return self._total(amounts, np.maximum(self.first, 0))[: self.steps]

    def before(self, amounts: Array) -> Array:
        """What is alive before each step, and after the last."""
        return self._total(amounts, self.first + 1)[:-1]

    def _total(self, amounts: Array, starts: Array) -> Array:
        changes = np.zeros((self.steps + 2, 2))
        np.add.at(changes, starts, amounts)
        np.subtract.at(changes, self.last + 1, amounts)
        return changes.cumsum(axis=0)


def lifetimes(
    steps: Sequence[tuple[Sequence[str], Sequence[str]]],
    inputs: Iterable[str],
    outputs: Iterable[str],
) -> Lifetimes:
    """``steps`` are pairs of what is read and what is written."""
    spans = {name: [-1, -1] for name in inputs}
    for index, (reads, writes) in enumerate([*steps, (list(outputs), [])]):
        for name in reads:
            if name in spans:
                spans[name][1] = index
        spans.update({name: [index, index] for name in writes})
    first, last = np.array([*spans.values()], np.intp).reshape(-1, 2).T
    return Lifetimes(list(spans), first, last, len(steps))


def shape_inference(proto: onnx.ModelProto, settings: Settings) -> ShapeInference:
    """Inference that asks ONNX Runtime about its contrib operators and about custom ones."""
    return ShapeInference(proto, functools.partial(_ask_runtime, proto, settings))


def _ask_runtime(
    proto: onnx.ModelProto,
    settings: Settings,
    node: onnx.NodeProto,
    types: dict[str, onnx.TypeProto],
    values: dict[str, onnx.TensorProto],
) -> dict[str, onnx.TypeProto]:
    inputs = [onnx.helper.make_value_info(n, kind) for n, kind in types.items() if n not in values]
    outputs = [onnx.ValueInfoProto(name=name) for name in g.writes(node)]
    graph = onnx.helper.make_graph([node], "one node", inputs, outputs, list(values.values()))
    model = onnx.helper.make_model(
        graph, opset_imports=proto.opset_import, ir_version=proto.ir_version
    )
    try:
        session = Session(model, {}, settings.on_cpu(), options={"intra_op_num_threads": 1})
    except ModelError:
        return {}
    return dict(zip(g.writes(node), session.output_types(), strict=True))


def constant_values(graph: onnx.GraphProto) -> set[str]:
    """The values that are the same in every run, which ONNX Runtime computes as it loads."""
    names = g.constant_names(graph)
    for node in graph.node:
        random = any(each.op_type.startswith(_RANDOM) for each in g.all_nodes([node]))
        if not random and names.issuperset(g.reads(node)):
            names.update(g.writes(node))
    return names


def session_bytes(
    nodes: Iterable[onnx.NodeProto], constants: Collection[str], sizes: TensorSizes
) -> tuple[float, float, float]:
    """What a session of these nodes holds, what more it takes to load, and its largest constant.

    That one is there twice more for a moment, while it is being laid out.
    """
    nodes = list(nodes)
    made = {name for node in nodes for name in g.writes(node)}
    aliases = {node.output[0] for node in nodes if node.op_type == "Identity"}
    used = {n: sizes.amount(n)[0] for node in nodes for n in g.reads(node) if n in constants}
    stored = sum(size for name, size in used.items() if name not in made)
    folded = sum(size for name, size in used.items() if name in made and name not in aliases)
    # Most operators lay a weight out anew, and convolutions leave holes in the heap as they do.
    arranged = {
        name for node in nodes if node.op_type not in _READ_IN_PLACE for name in g.reads(node)
    }
    convolved = {name for node in nodes if "Conv" in node.op_type for name in node.input}
    copies, passing = (sum(used.get(name, 0) for name in names) for names in (arranged, convolved))
    structure = sum(NODE_BYTES + ATTRIBUTE_FACTOR * node.ByteSize() for node in nodes)
    largest = max((used.get(n, 0) * (1.3 if n in convolved else 1) for n in arranged), default=0)
    return stored + folded + copies + structure, folded + passing / 2, largest
