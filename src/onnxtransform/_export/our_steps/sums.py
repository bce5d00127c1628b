"""Carry the record of contributions of a step's own model over into the graph that includes it."""

import itertools
from collections.abc import Mapping

import numpy as np

from onnxtransform._core.errors import ModelError
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import Prepared
from onnxtransform._export.affine import combined
from onnxtransform._export.explained import classes_key, prediction_key
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import width_of
from onnxtransform._export.step import Classes, PipelineStep
from onnxtransform._export.sums import NotedPart, Scores, Sum
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._model.additive import (
    MARGIN,
    PREDICTION,
    PROBABILITY,
    WHOLE,
    Additive,
    Cells,
    read_additive,
)


def with_own_classes(step: PipelineStep, classes: Classes, names: Mapping[str, str]) -> Classes:
    """``names`` has the new name of each of the model's tensors."""
    model, noted = step.estimator, step.export.sums
    prepared = model._reopen()[0]
    if not (classes.positions and prepared.metadata and _gives_own_outputs(prepared)):
        return classes
    order = np.asarray(model._order_).tolist()
    if margins := names.get(prepared.metadata.margins or ""):
        if len(order) > 2:
            margins = step.add("Gather", margins, step.add.integers(order), axis=1)
        elif order[0]:
            margins = step.add("Neg", margins)
        classes = classes._replace(margins=margins)
    if not (found := _scores(step, prepared, names)) or not found.classes:
        return classes
    sums, places = found.sums, [order.index(each) for each in found.classes if each in order]
    if len(places) < len(sums):
        return classes
    if len(order) == 2 and places == [0]:
        sums, places = [combined([(-1, sums[0])])], [1]
    sums = [sums[place] for place in np.argsort(places)]
    noted.links[classes_key(classes)] = Scores(sums, found.sums_to, tuple(sorted(places)))
    tensor = {MARGIN: margins, PROBABILITY: classes.probabilities}.get(found.sums_to)
    if tensor and len(sums) in (1, len(order)):
        noted.known[tensor] = sums
    return classes


def note_own_predictions(
    step: PipelineStep, results: list[Feature], names: Mapping[str, str]
) -> None:
    prepared, noted = step.estimator._reopen()[0], step.export.sums
    if prepared.metadata is None or prepared.metadata.classes or len(prepared.results) > 1:
        return
    if not _gives_own_outputs(prepared) or not (found := _scores(step, prepared, names)):
        return
    is_whole = results[-1].field.place is None
    if len(results) != (1 if is_whole else len(found.sums)):
        return
    groups = [found.sums] if is_whole else [[each] for each in found.sums]
    for result, sums in zip(results, groups, strict=True):
        noted.links[prediction_key(result)] = Scores(sums, found.sums_to)
    if found.sums_to == PREDICTION:
        noted.known[results[0].field.tensor] = found.sums


def _gives_own_outputs(prepared: Prepared) -> bool:
    own = {each.name for each in prepared.graph.model.proto.graph.output}
    own |= {prepared.metadata.class_positions or ""} if prepared.metadata else set()
    specs = [each.spec for each in prepared.results]
    return all(spec.tensor in own and spec == Output(spec.tensor) for spec in specs)


def _scores(step: PipelineStep, prepared: Prepared, names: Mapping[str, str]) -> Scores | None:
    try:
        record = read_additive(prepared.graph.model.proto)
    except ModelError:  # which must not keep the step from being exported
        return None
    if not isinstance(record, Additive) or not record.tensors <= names.keys():
        return None
    places, columns = _places_by_input(step), list[int | str]()
    for each in record.columns:
        own = [each] if isinstance(each, str) else _places_of(each, places.get(each.input))
        if own is None:
            return None
        columns += own
    sums: list[Sum] = [{None: bias} for bias in record.bias]
    for part in record.renamed(names.__getitem__).parts:
        model = NotedPart(step, part, columns)
        for target, score in enumerate(part.scores.array().tolist()):
            if score >= 0:
                sums[score][model, target] = part.scales[target]
    step.export.sums.paths.append(step.path)
    return Scores(sums, record.sums_to, record.classes)


def _places_by_input(step: PipelineStep) -> dict[str, list[int]]:
    """The place among the step's features of each value in a row of each input."""
    schema, found = step.estimator._schema, {}
    starts = [0, *itertools.accumulate(width_of([each.field]) for each in step.inputs)]
    index = ColumnIndex(schema.columns_in)
    for binding in schema.bindings:
        if isinstance(binding, TensorBinding) and binding.element_order() is None:
            columns = index.positions(binding.columns)
            found[binding.input] = [p for c in columns for p in range(starts[c], starts[c + 1])]
    return found


def _places_of(cells: Cells, places: list[int] | None) -> list[int] | list[str] | None:
    if places is None or cells.first + cells.length > len(places):
        return None
    if cells.first == WHOLE:
        return [cells.input]
    return places[cells.first : cells.first + cells.length]
