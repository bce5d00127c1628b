"""Rewrite an opened model into the graph that the executor runs."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from onnxtransform._core.errors import SchemaError, suggestion
from onnxtransform._core.outputs import Head
from onnxtransform._core.types import FLOAT32, STRING, DType, TensorType, ValueType, type_from_proto
from onnxtransform._engine.binding import Binding, Slot, padded
from onnxtransform._engine.input_limits import InputLimits
from onnxtransform._engine.output import Output
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.missing import missing_marker
from onnxtransform._graph.rewrites.binary_labels import look_up_binary_labels
from onnxtransform._graph.rewrites.branches import take_known_branches
from onnxtransform._graph.rewrites.declared_shapes import forget_declared_shapes
from onnxtransform._graph.rewrites.float32_boundary import with_float32_boundary
from onnxtransform._graph.rewrites.heads import append_head
from onnxtransform._graph.rewrites.locale import use_builtin_locale
from onnxtransform._graph.rewrites.map_inputs import DenseMap, densify_map_inputs
from onnxtransform._graph.rewrites.scaler import replace_scalers
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.rewrites.wider_inputs import widen_inputs
from onnxtransform._graph.rewrites.zipmap import before_zipmap
from onnxtransform._graph.tolerance import Tolerance
from onnxtransform._model.builder import element_type
from onnxtransform._model.metadata import Metadata, read_metadata


@dataclass(frozen=True)
class Result:
    """A requested output."""

    name: str
    spec: Output
    index: int
    """The position of this output among the graph's outputs."""
    declared: ValueType | None
    """The output's type, as the model declares it or onnx infers it. The shape may be wrong."""
    keys: list[Any] | None
    suffixes: list[Any] | None = None


@dataclass(frozen=True)
class Prepared:
    analysis: Analysis
    input_types: dict[str, ValueType]
    """The inputs that must be fed, as the model declares them."""
    dense_maps: dict[str, DenseMap]
    results: list[Result]
    metadata: Metadata | None
    heads: dict[str, Head] = field(default_factory=dict)
    shared: dict[Any, Any] = field(default_factory=dict)
    """A cache of what feeders build once, and all calls use."""

    @property
    def graph(self) -> Graph:
        return self.analysis.graph

    def results_in(self, values: list[Any]) -> list[Any]:
        """Select the requested outputs from the graph's, and turn markers back into nulls."""
        requested = [values[result.index] for result in self.results]
        return [*map(self.metadata.with_nulls, requested)] if self.metadata else requested

    def slot(self, binding: Binding, two_nulls: bool = True) -> Slot:
        """Give a binding's slot. ``two_nulls`` says whether the table tells NaN from None."""
        types = {name: self.input_types[name] for name in binding.fed_inputs}
        dense = self.dense_maps.get(binding.input)
        marker = functools.partial(missing_marker, self.analysis, binding.input)
        limits = functools.partial(self._limits, binding.input)
        vocabulary = dense.vocabulary if dense else None
        slot = Slot(types[binding.input], types, self.shared, marker, limits, vocabulary)
        if self.metadata is None:
            return slot
        markers, nulls = self.metadata.missing.get(binding.input), None
        if markers and _can_hold(slot.type, markers.null):
            nulls = (markers.nan, markers.none) if two_nulls else (markers.null, markers.null)
        # A saved booster's library would read the codes of a column that it knows as numbers.
        coded = not self.metadata.saved_by or binding.input in (self.metadata.categorical or ())
        return slot._replace(
            nulls=nulls, takes_categories=coded, stored_zero=self.metadata.stored_zero
        )

    @functools.cached_property
    def _limits(self) -> Callable[[str, DType, int | None], InputLimits]:
        return functools.cache(
            functools.partial(InputLimits, Tolerance(self.analysis), self.metadata)
        )


def _can_hold(kind: ValueType, marker: str | int) -> bool:
    return isinstance(kind, TensorType) and kind.dtype == (
        STRING if isinstance(marker, str) else "i8"
    )


def prepare(
    opened: Analysis, outputs: Mapping[str, Output], named_inputs: Collection[str]
) -> Prepared:
    """Of the model's overridable initializers, only ``named_inputs`` stay inputs."""
    graph = opened.graph
    sources = {}
    for name, output in outputs.items():
        if not any(
            output.tensor in names for names in (graph.producers, graph.inputs, graph.stored)
        ):
            choices = [*graph.outputs, *graph.producers]
            raise SchemaError(
                f"The model has no tensor {output.tensor!r}.", suggestion(output.tensor, choices)
            )
        sources[name] = before_zipmap(graph, output.tensor)
    tensors = list(dict.fromkeys(tensor for tensor, _ in sources.values()))
    graph = select_outputs(graph, tensors, graph.inputs.keys() & named_inputs)
    if metadata := read_metadata(graph.model.proto):
        graph = widen_inputs(graph, [*metadata.missing, *(metadata.fractions or ())])

    input_types = {name: type_from_proto(kind, name) for name, kind in graph.inputs.items()}
    declared = _types_of(tensors, graph.declared)
    graph = forget_declared_shapes(graph)
    if unknown := [name for name in tensors if name not in declared]:
        declared.update(_types_of(unknown, opened.of(graph).types))
    graph, dense_maps = densify_map_inputs(graph)
    elements = {n: element_type(t.dtype) for n, t in declared.items() if isinstance(t, TensorType)}
    graph = with_float32_boundary(use_builtin_locale(look_up_binary_labels(graph)), elements)
    results = [
        Result(name, outputs[name], tensors.index(tensor), declared.get(tensor), keys)
        for name, (tensor, keys) in sources.items()
    ]
    analysis = opened.of(replace_scalers(opened.of(graph)))
    return Prepared(analysis, input_types, dense_maps, results, metadata)


def with_constants(prepared: Prepared, bindings: Sequence[Binding]) -> Prepared:
    """Make use of the inputs that are the same in every run."""
    arrays = {b.input: b.constant for b in bindings if isinstance(b.constant, np.ndarray)}
    switches = {n: bool(v.item()) for n, v in arrays.items() if v.dtype == bool and v.size == 1}
    graph = take_known_branches(prepared.graph, switches)
    if empty := frozenset(name for name, value in arrays.items() if not value.size):
        graph = replace(graph, known=replace(graph.known, empty_inputs=empty))
    return replace(prepared, analysis=prepared.analysis.of(graph))


def with_padding(prepared: Prepared, bindings: Sequence[Binding]) -> Prepared:
    """Note which inputs mask our padding. Padding to a fixed length counts as the model's own."""
    free = [b for b in padded(bindings) if b.shape[:1] == (None,) and b.row_axis == 0]
    if not (masks := {b.input: b.mask for b in free if b.mask and None not in b.shape[1:]}):
        return prepared
    graph = replace(prepared.graph, known=replace(prepared.graph.known, padding_masks=masks))
    return replace(prepared, analysis=prepared.analysis.of(graph))


def add_heads(prepared: Prepared, heads: Mapping[str, Head]) -> Prepared:
    """Each result that has a head becomes the output of that head."""
    if not heads:
        return prepared
    graph, input_types = prepared.graph, dict(prepared.input_types)
    results, tensors = [], []
    for result in prepared.results:
        tensor = graph.outputs[result.index]
        if head := heads.get(result.name):
            if head.mask and head.mask not in input_types:
                shape = (None,) * (1 + (head.mask_row_axis is not None))
                kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)
                graph = replace(graph, inputs={**graph.inputs, head.mask: kind})
                input_types[head.mask] = TensorType(FLOAT32, shape)
            graph, tensor = append_head(graph, tensor, head)
            axis = head.row_axis and head.row_axis - sum(a < head.row_axis for a in head.axes)
            spec = result.spec if axis is None else replace(result.spec, row_axis=axis)
            result = replace(result, spec=spec, declared=None)
            if head.take:
                names = _taken_names(spec, head.take, result.keys)
                result = replace(result, keys=result.keys and names, suffixes=names)
        if tensor not in tensors:
            tensors.append(tensor)
        results.append(replace(result, index=tensors.index(tensor)))
    analysis = prepared.analysis.of(select_outputs(graph, tensors, input_types))
    return replace(
        prepared, analysis=analysis, input_types=input_types, results=results, heads=dict(heads)
    )


def _taken_names(
    spec: Output, positions: tuple[int, ...], keys: list[Any] | None
) -> list[Any] | None:
    """Name the columns of ``take`` as the user did, or after their classes or their positions."""
    assert spec.take is not None
    names = [
        given.strip() if isinstance(given, str) else keys[position] if keys else position
        for given, position in zip(spec.take, positions, strict=True)
    ]
    return names if len(set(map(str, names))) == len(names) and "" not in names else None


def _types_of(names: list[str], kinds: Mapping[str, onnx.TypeProto]) -> dict[str, ValueType]:
    """Give the types of the tensors for which ``kinds`` has at least an element type."""
    return {
        name: type_from_proto(kind, name)
        for name in names
        if (kind := kinds.get(name)) is not None
        and (kind.WhichOneof("value") not in (None, "tensor_type") or kind.tensor_type.elem_type)
    }
