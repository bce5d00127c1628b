"""Record the categories that the steps know, and the nodes that clean a value for them."""

import math
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper

from onnxtransform._core.types import FLOAT64
from onnxtransform._export.features import Feature, computed
from onnxtransform._export.fields import Field, dtype_of
from onnxtransform._export.operations import Cast, Operation, Replace, ReplaceText
from onnxtransform._export.outputs import model_of
from onnxtransform._export.step import Export, Listing, PipelineStep
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._model.categories import (
    NULL_MARKERS,
    Cell,
    KnownCategories,
    Lookup,
    write_categories,
)
from onnxtransform._scorer.audit.auditor import Auditor
from onnxtransform._scorer.audit.tables import TableCounter
from onnxtransform._scorer.table_scorer import TableScorer

_MOST_CLEANING_BYTES = 2**23
"""Beyond this, a whole model stands before the lookup, and the record would be a second copy."""


def record_categories(
    step: PipelineStep, proto: onnx.ModelProto, sample: Any, options: dict[str, Any]
) -> None:
    """``sample`` has rows of X, and ``options`` are those of an ``ExportRunner`` for it."""
    export = step.export
    add = Builder(onnx.GraphProto(), export.add.opset, export.add.fresh)
    add.domains, noted = dict(export.add.domains), list[tuple[Lookup, Listing, Field]]()
    finder, listed = _Sources(export), set[Cell]()
    for feature, known, listing, as_codes in export.known:
        cells = finder.cells_of(feature.field)
        # A booster may lack some of the codes that an encoder gives it, but the encoder has all.
        if not cells or (listing != "all" and not finder.is_input(feature) and listed >= {*cells}):
            continue
        listed.update(cells if listing == "all" else ())
        lookup = Lookup(cells, known, listing != "some", as_codes=as_codes)
        if finder.is_input(feature) and all(map(_changes_only_nulls, feature.operations)):
            noted.append((lookup, listing, feature.field))
        else:
            (field,) = computed(add, [feature])
            tensor = add("Identity", field.tensor)
            noted.append((lookup._replace(tensor=tensor, place=field.place or 0), listing, field))
    types = {each.tensor: dtype_of(field) for each, _, field in noted if each.tensor}
    cleaning = _cleaning(step, add, types) if types else b""
    closed = not export.has_whole_models
    if len(cleaning) > _MOST_CLEANING_BYTES:
        lookups = [own for each, _, _ in noted for own in _without_cleaning(each)]
        write_categories(KnownCategories(lookups, b"", closed), proto)
        return
    lookups = [each for each, listing, _ in noted if listing != "likely"]
    if likely := [each for each, listing, _ in noted if listing == "likely"]:
        settings = dict(options)
        sample = settings.pop("joined")(sample)
        scorer = TableScorer(proto, backend="ort", layout="nested", **settings)._stand_in(sample)
        listed = {cell for each in lookups for cell in each.cells}
        for each in likely:
            if _covers(KnownCategories([each], cleaning), scorer, sample):
                lookups.append(each)
            elif not listed.issuperset(each.cells):
                lookups.append(each._replace(complete=False))
    write_categories(KnownCategories(lookups, cleaning, closed), proto)


def _covers(record: KnownCategories, scorer: TableScorer, sample: Any) -> bool:
    """A list that lacks a value of X is not that of all categories."""
    auditor = Auditor(scorer._engine().prepared, scorer._schema, record)
    counter = TableCounter(scorer, auditor, nulls=False)
    counter.add(sample)
    return not any(tally.unknown for tally in counter.tallies.values())


def _changes_only_nulls(operation: Operation) -> bool:
    if isinstance(operation, ReplaceText):
        return operation.old in NULL_MARKERS
    if isinstance(operation, Replace):
        low, high = operation.span
        return low != low or (low == high and low in NULL_MARKERS)
    return operation == Cast(FLOAT64)


def _without_cleaning(lookup: Lookup) -> list[Lookup]:
    return [Lookup((cell,), [], False) for cell in lookup.cells] if lookup.tensor else [lookup]


def _cleaning(step: PipelineStep, add: Builder, types: dict[str, Any]) -> bytes:
    """``add`` has the nodes that go on from those of the export."""
    export = step.export
    whole = Builder(export.add.graph, add.opset, add.fresh)
    whole.domains = add.domains
    export.add.graph.initializer.extend(add.graph.initializer)
    outputs = [helper.make_tensor_value_info(n, element_type(t), None) for n, t in types.items()]
    proto = model_of(
        replace(step, export=Export(whole, None, None, export.append)), [*add.graph.node], outputs
    )
    read = {name for node in proto.graph.node for name in protos.reads(node)}
    protos.keep_only(proto.graph.input, [each.name in read for each in proto.graph.input])
    return bytes(proto.SerializeToString())


class _Sources:
    """Finds the cells of the inputs that a field is computed from."""

    def __init__(self, export: Export) -> None:
        self._export, self._producers = export, protos.producers(export.add.graph.node)
        self._widths = {
            each.name: math.prod(
                axis.dim_value or 1 for axis in each.type.tensor_type.shape.dim[1:]
            )
            for each in export.add.graph.input
        }

    def is_input(self, feature: Feature) -> bool:
        return feature.field.tensor in self._widths

    def cells_of(self, field: Field) -> tuple[Cell, ...]:
        made_from, cells = self._export.add.made_from, set[Cell]()
        seen = {(field.tensor, field.place)}
        pending = [*seen]
        while pending:
            tensor, place = pending.pop()
            earlier: set[tuple[str, int | None]] = set()
            if tensor in self._widths:
                places = range(self._widths[tensor]) if place is None else [place]
                cells.update((tensor, each) for each in places)
            elif tensor in made_from:
                columns = made_from[tensor] if place is None else [made_from[tensor][place]]
                earlier = {(source.tensor, source.place) for own in columns for source in own}
            elif tensor in self._producers:
                earlier = {(name, None) for name in protos.reads(self._producers[tensor])}
            pending += earlier - seen
            seen |= earlier
        return tuple(sorted(cells))
