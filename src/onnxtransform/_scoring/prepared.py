"""Rewrite an opened model into the graph that the backends run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from onnxtransform._casters import Slot
from onnxtransform._core.bindings import Binding, Head
from onnxtransform._core.errors import SchemaError, suggestion
from onnxtransform._core.specs import Output
from onnxtransform._core.types import FLOAT32, Array, TensorType, ValueType, type_from_proto
from onnxtransform._model import graph as g
from onnxtransform._model.model import Model
from onnxtransform._model.rewrites.declared_shapes import forget_declared_shapes
from onnxtransform._model.rewrites.heads import append_head
from onnxtransform._model.rewrites.locale import use_builtin_locale
from onnxtransform._model.rewrites.map_inputs import DenseMap, densify_map_inputs
from onnxtransform._model.rewrites.narrow_floats import widen_boundary
from onnxtransform._model.rewrites.scaler import replace_scalers
from onnxtransform._model.rewrites.select import select_outputs
from onnxtransform._model.rewrites.zipmap import before_zipmap
from onnxtransform._model.shapes import declared_and_inferred_types


@dataclass(frozen=True)
class Result:
    """A requested output."""

    name: str
    spec: Output
    index: int
    """Its position among the graph's outputs."""
    declared: ValueType | None
    """As the model declares it, or onnx infers it. Its shape may be wrong."""
    keys: list[Any] | None


@dataclass(frozen=True)
class Prepared:
    model: Model
    input_types: dict[str, ValueType]
    """The inputs that must be fed, as the model declares them."""
    dense_maps: dict[str, DenseMap]
    scaled_inputs: dict[str, tuple[Array, Array]]
    """Offsets and scales that were taken out of the graph, to be applied to its feeds."""
    results: list[Result]
    shared: dict[Any, Any] = field(default_factory=dict)
    """What feeders build once, and all calls use."""

    def slot(self, binding: Binding) -> Slot:
        types = {name: self.input_types[name] for name in binding.fed_inputs}
        dense = self.dense_maps.get(binding.input)
        return Slot(binding, types, self.shared, dense.vocabulary if dense else None)


def prepare(model: Model, outputs: Mapping[str, Output], named_inputs: Collection[str]) -> Prepared:
    """Edits ``model``. Of its overridable initializers, only ``named_inputs`` stay inputs."""
    graph = model.proto.graph
    made_by, known = g.producers(graph.node), g.defined_names(graph)
    sources = {}
    for name, output in outputs.items():
        if output.tensor not in known:
            choices = [*(value.name for value in graph.output), *made_by]
            raise SchemaError(
                f"The model has no tensor {output.tensor!r}.", suggestion(output.tensor, choices)
            )
        sources[name] = before_zipmap(made_by, output.tensor)
    tensors = list(dict.fromkeys(tensor for tensor, _ in sources.values()))
    select_outputs(graph, tensors, {value.name for value in graph.input} & set(named_inputs))

    input_types = {value.name: type_from_proto(value.type, value.name) for value in graph.input}
    declared = _types(graph.output)
    forget_declared_shapes(graph)
    if len(declared) < len(tensors):
        inferred = declared_and_inferred_types(model.proto)
        unknown = [name for name in tensors if name not in declared and name in inferred]
        declared.update(_types([onnx.helper.make_value_info(n, inferred[n]) for n in unknown]))
    dense_maps = densify_map_inputs(graph)
    use_builtin_locale(graph)
    widen_boundary(
        graph,
        {
            name: onnx.helper.np_dtype_to_tensor_dtype(kind.dtype)
            for name, kind in declared.items()
            if isinstance(kind, TensorType)
        },
    )
    results = [
        Result(name, outputs[name], tensors.index(tensor), declared.get(tensor), keys)
        for name, (tensor, keys) in sources.items()
    ]
    return Prepared(model, input_types, dense_maps, replace_scalers(model.proto), results)


def add_heads(prepared: Prepared, heads: Mapping[str, Head]) -> Prepared:
    """Edits the model, so that each result with a head is that head's output."""
    if not heads:
        return prepared
    proto, input_types = prepared.model.proto, dict(prepared.input_types)
    graph, results, tensors = proto.graph, [], []
    for result in prepared.results:
        tensor = graph.output[result.index].name
        if head := heads.get(result.name):
            if head.mask and head.mask not in input_types:
                shape = (None,) * (1 + (head.mask_row_axis is not None))
                graph.input.append(
                    onnx.helper.make_tensor_value_info(head.mask, onnx.TensorProto.FLOAT, shape)
                )
                input_types[head.mask] = TensorType(FLOAT32, shape)
            tensor = append_head(proto, tensor, head)
            axis = head.row_axis and head.row_axis - sum(a < head.row_axis for a in head.axes)
            spec = result.spec if axis is None else replace(result.spec, row_axis=axis)
            result = replace(result, spec=spec, declared=None)
        if tensor not in tensors:
            tensors.append(tensor)
        results.append(replace(result, index=tensors.index(tensor)))
    select_outputs(graph, tensors, input_types)
    return replace(prepared, input_types=input_types, results=results)


def _types(values: Any) -> dict[str, ValueType]:
    typed = (
        v
        for v in values
        if v.type.WhichOneof("value") not in (None, "tensor_type") or v.type.tensor_type.elem_type
    )
    return {value.name: type_from_proto(value.type, value.name) for value in typed}
