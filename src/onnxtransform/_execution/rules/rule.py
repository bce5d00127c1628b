"""A lowering rule, and the view of the graph in which it looks for its pattern."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import onnx

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.types import Array
from onnxtransform._execution.rules.attribute_values import has_listed_value
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes, Shapes

T = TypeVar("T")


class Form(NamedTuple):
    """What a rule understands of one operator. It never sees a node that goes beyond this."""

    oldest: int
    newest: int
    """The first and the last version of the operator that the rule was written against."""
    inputs: int
    """How many of the inputs it handles."""
    attributes: tuple[str, ...] = ()
    """The attributes that the rule reads. ``attribute_values.py`` lists their values."""
    declines: tuple[str, ...] = ()
    """The operator's other attributes and inputs. Such an attribute may only have its default."""
    outputs: int = 1
    """A node must have exactly these first outputs."""


class Rule(NamedTuple):
    match: Callable[[Node, "GraphView"], NativeStep[Any] | None]
    """The step for the pattern that ends at this node, or None to decline."""
    ends: tuple[str, ...]
    """The operators at which its patterns end."""
    forms: Mapping[str, Form]
    """Every operator that may be part of its patterns."""
    saves: Literal["time", "memory"]
    """A rule that only saves memory is used only when the model is streamed."""
    contrib: Mapping[str, Form] = {}
    """ONNX Runtime's own operators at which a pattern ends, each named with "ms." in front."""


class GraphView:
    """The graph as one rule sees it."""

    def __init__(self, analysis: Analysis, batch: BatchShape, forms: Mapping[str, Form]) -> None:
        self.analysis, self.graph = analysis, analysis.graph
        self._batch, self._forms = batch, forms
        self._shared: dict[object, Any] = {}

    @functools.cached_property
    def shapes(self) -> Shapes:
        """The shapes of a typical batch. The step must also be right for any other."""
        return self.analysis.typical_shapes(self._batch)

    @functools.cached_property
    def sizes(self) -> BatchSizes:
        """How the tensors grow with the rows."""
        return self.analysis.sizes(self._batch)

    def shared(self, make: Callable[["GraphView"], T]) -> T:
        """What a rule works out once, for all its matches in the graph."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]  # type: ignore[no-any-return]

    def understands(self, node: Node) -> bool:
        def handles(form: Form, given: onnx.AttributeProto) -> bool:
            return given.name in form.attributes and has_listed_value(node, given)

        if form := self._forms.get(node.full_op) if node.contrib else None:
            # onnx has no schemas for these, and so no defaults.
            known = all(handles(form, each) for each in node.proto.attribute)
            return known and 2 < len(node.inputs) <= form.inputs and len(node.outputs) == 1
        form, schema = self._forms.get(node.op), None
        if form is not None:
            domain = node.proto.domain
            schema = _schema(node.op, domain, self.graph.opsets.get(domain, 0))
        if form is None or schema is None or not form.oldest <= schema.since_version <= form.newest:
            return False
        given = node.inputs[: schema.min_input]
        if len(given) < schema.min_input or not all(given) or any(node.inputs[form.inputs :]):
            return False
        if len(node.inputs) > schema.max_input or node.writes != node.outputs[: form.outputs]:
            return False
        if len(node.writes) < form.outputs:
            return False
        known, names = schema.attributes, {each.name for each in node.proto.attribute}
        return all(name in names for name, each in known.items() if each.required) and all(
            each.name in known
            and each.type == int(known[each.name].type)
            and (handles(form, each) or _is_default(each, known[each.name].default_value))
            for each in node.proto.attribute
        )

    def producer(self, name: str) -> Node | None:
        """The node that computes a tensor, if the rule understands it."""
        node = self.graph.producers.get(name)
        return node if node and self.understands(node) else None

    def private_producer(self, name: str, consumers: int = 1) -> Node | None:
        """The producer of a tensor that only this many of the pattern's own nodes read."""
        count = len(self.graph.consumers.get(name, ()))
        return (
            self.producer(name) if count == consumers and name not in self.graph.outputs else None
        )

    def array(self, name: str, most_bytes: int = 2**20) -> Array | None:
        """The value of an initializer, unless it is in a file and larger than this."""
        while (node := self.graph.producers.get(name)) and node.op == "Identity":
            name = node.input(0)
        if (tensor := self.graph.initializers.get(name)) is None:
            return None
        weight = self.graph.model.weight_of(tensor)
        if weight and (weight.nbytes > most_bytes or weight.nbytes < np.prod(weight.shape)):
            return None  # too large, or several elements share a byte
        return self.graph.model.read(tensor).copy()

    def scalar(self, name: str) -> float | None:
        """The value of a finite float constant that broadcasts to anything."""
        value = self.array(name, 0)
        if value is None or value.size != 1 or value.ndim > 1 or value.dtype.kind != "f":
            return None
        return float(value.item()) if np.isfinite(value).all() else None


@functools.cache
def _schema(operator: str, domain: str, opset: int) -> Any:
    """An opset that is newer than the onnx package may have changed anything, and gives None."""
    newest = onnx.defs.onnx_ml_opset_version() if domain else onnx.defs.onnx_opset_version()
    known = 0 < opset <= newest and onnx.defs.has(operator, opset, domain)
    return onnx.defs.get_schema(operator, opset, domain) if known else None


def has_default(node: Node, given: onnx.AttributeProto, graph: Graph) -> bool:
    """Whether an attribute of one of ONNX's own operators has its default value."""
    schema = _schema(node.op, "", graph.opset) if node.op else None
    known = schema.attributes.get(given.name) if schema else None
    return known is not None and _is_default(given, known.default_value)


def _is_default(given: onnx.AttributeProto, default: onnx.AttributeProto) -> bool:
    value = onnx.helper.get_attribute_value
    return bool(default.type and value(given) == value(default))
