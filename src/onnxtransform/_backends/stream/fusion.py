"""Match a product with a weight, and what follows it that the kernel can do as it goes."""

import math
from typing import NamedTuple

import onnx

from onnxtransform._backends.stream.conv import match_conv
from onnxtransform._backends.stream.matmul import WeightProduct, match_matmul
from onnxtransform._backends.stream.stored import Lookup
from onnxtransform._model import graph as g
from onnxtransform._model.shapes import Size

_PRODUCTS = ("MatMul", "Gemm", "Conv")


def match_product(
    node: onnx.NodeProto, lookup: Lookup, sizes: dict[str, Size]
) -> WeightProduct | None:
    """The operator that ends with ``node``: a product, maybe an Add, and maybe an activation."""

    def before(name: str, kinds: tuple[str, ...], readers: int = 1) -> WeightProduct | None:
        maker = lookup.private_maker(name, readers)
        op = match_product(maker, lookup, sizes) if maker and maker.op_type in kinds else None
        return op if op and op.is_final else None

    if activation := _activation(node, lookup):
        if op := before(activation.input, ("Add", *_PRODUCTS), activation.readers):
            op.activation, op.output = activation.name, node.output[0]
        return op
    if g.standard_op(node) == "Add":
        for product, other in (node.input, node.input[::-1]):
            same = (
                product != other
                and 1 not in (sizes[product].shape or (0, 1))[1:]
                and sizes[product] == sizes[other]
            )
            if (op := before(product, _PRODUCTS)) and op.absorb_add(
                other, lookup.array(other), same
            ):
                op.output = node.output[0]
                return op
    return match_matmul(node, lookup) or match_conv(node, lookup)


class _Activation(NamedTuple):
    name: str
    input: str
    readers: int
    """How many of its nodes read the input."""


def _activation(node: onnx.NodeProto, lookup: Lookup) -> _Activation | None:
    op = g.standard_op(node)
    if op == "Relu" or (op == "Gelu" and g.attribute(node, "approximate", b"none") == b"none"):
        return _Activation(op, node.input[0], 1)
    return _written_out_gelu(node, lookup) if op == "Mul" else None


def _written_out_gelu(node: onnx.NodeProto, lookup: Lookup) -> _Activation | None:
    """0.5 * x * (1 + erf(x / sqrt(2))), with its three factors in any order."""

    def without(name: str, op: str, constant: float) -> str | None:
        """The other operand, if ``name`` is the result of ``op`` on it and the constant."""
        maker = lookup.private_maker(name)
        if not maker or maker.op_type != op:
            return None
        for other, given in [maker.input] if op == "Div" else [maker.input, maker.input[::-1]]:
            if math.isclose(lookup.scalar(given) or 0, constant, rel_tol=1e-6):
                return str(other)
        return None

    for outer, product in (node.input, node.input[::-1]):
        inner = lookup.private_maker(product)
        factors = [outer, *inner.input] if inner and inner.op_type == "Mul" else []
        factors = [name for name in factors if lookup.scalar(name) != 0.5]
        for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
            erf = lookup.private_maker(without(gate, "Add", 1) or "")
            if erf and erf.op_type == "Erf":
                scaled = erf.input[0]
                if x in (without(scaled, "Div", 2**0.5), without(scaled, "Mul", 0.5**0.5)):
                    return _Activation("Gelu", x, 2)
    return None
