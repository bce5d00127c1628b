"""Append nodes to a graph, in the form that its opset gives each operator."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import helper

from onnxtransform._core.types import STRING, DType
from onnxtransform._model import protos

# The opset from which an operator takes its axes as an input, and not as an attribute.
_AXES_AS_INPUT = {
    "ReduceSum": 13,
    "Squeeze": 13,
    "Unsqueeze": 13,
    "ReduceMax": 18,
    "ReduceMean": 18,
}
_SLICE_WITH_INPUTS = 10


class Column(Protocol):
    """One column of a matrix, or a whole tensor if it has no place."""

    @property
    def tensor(self) -> str: ...

    @property
    def place(self) -> int | None: ...


class Builder:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(
        self, graph: onnx.GraphProto, opset: int, fresh: Callable[[str], str] | None = None
    ) -> None:
        self.graph, self.opset = graph, opset
        self.fresh = fresh or protos.Namer(protos.names_in(graph))
        self.domains: dict[str, int] = {}
        """The version of each other domain that the added nodes need."""
        self.made_from: dict[str, Sequence[Sequence[Column]]] = {}
        """For the matrices that keep their columns apart, all that each column is computed from."""

    def inside(self, subgraph: onnx.GraphProto) -> "Builder":
        inner = Builder(subgraph, self.opset, self.fresh)
        inner.domains = self.domains
        return inner

    def require(self, domain: str, version: int) -> None:
        self.domains[domain] = max(self.domains.get(domain, 0), version)

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = self.fresh(operator.lower())
        self.graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, dtype: Any = None) -> str:
        tensor = onnx.numpy_helper.from_array(np.asarray(value, dtype), self.fresh("constant"))
        self.graph.initializer.append(tensor)
        return str(tensor.name)

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def cast(self, value: str, dtype: DType) -> str:
        return self("Cast", value, to=element_type(dtype))

    def along(self, operator: str, value: str, axes: Sequence[int]) -> str:
        """A reduction, which drops the axes, or Squeeze or Unsqueeze."""
        options = {"keepdims": 0} if operator.startswith("Reduce") else {}
        if not axes:
            return value
        if self.opset >= _AXES_AS_INPUT[operator]:
            return self(operator, value, self.integers(axes), **options)
        return self(operator, value, axes=list(axes), **options)

    def slice(self, value: str, start: int, stop: int, axis: int) -> str:
        if self.opset >= _SLICE_WITH_INPUTS:
            return self("Slice", value, *(self.integers([n]) for n in (start, stop, axis)))
        return self("Slice", value, starts=[start], ends=[stop], axes=[axis])

    def sigmoid(self, value: str, dtype: DType) -> str:
        """ONNX Runtime's own is an approximation that gives 0 below -18, and is not monotonic."""
        return self(
            "Reciprocal", self("Add", self("Exp", self("Neg", value)), self.constant(1, dtype))
        )

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self("Reshape", value, self.integers(shape))

    def move_axis(self, value: str, rank: int, source: int, destination: int) -> str:
        if source == destination:
            return value
        order = [axis for axis in range(rank) if axis != source]
        order.insert(destination, source)
        return self("Transpose", value, perm=order)


def element_type(dtype: DType) -> int:
    return onnx.TensorProto.STRING if dtype == STRING else helper.np_dtype_to_tensor_dtype(dtype)
