"""Group a model's features by the column of X that they come from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnxtransform._export.dependencies import Ancestry
from onnxtransform._export.feature_names import own_names
from onnxtransform._export.fields import Field
from onnxtransform._export.step import Export, PipelineStep


class Origin(NamedTuple):
    """What some features add up under."""

    name: str
    field: Field | None
    """The column of X, or None for a feature that has a name of its own. It has no tensor where
    the graph has an ``Ancestry``, and so may not read X itself."""


class Lineage(NamedTuple):
    origins: list[Origin]
    """The columns that have features of their own, in X's order, and then the other features."""
    places: list[int]
    """For each feature of the model, its place among the origins."""


def lineage_of(step: PipelineStep) -> Lineage:
    columns = columns_of_x(step.export)
    positions = step.export.dependencies.positions(feature.field for feature in step.features)
    return grouped(positions, columns, lambda numbers: own_names(step, numbers))


def columns_of_x(export: Export) -> list[Field]:
    return stand_ins(export.ancestry) if export.ancestry else export.columns


def stand_ins(ancestry: Ancestry) -> list[Field]:
    return [Field(name, "", None) for name in ancestry.columns]


def grouped(
    positions: Sequence[int],
    columns: list[Field],
    names_of: Callable[[list[int]], list[str]],
) -> Lineage:
    """``names_of`` names the features that do not come from just one column."""
    read = sorted({position for position in positions if position >= 0})
    others = [number for number, position in enumerate(positions) if position < 0]
    names = names_of(others) if others else []
    origins = [Origin(columns[position].name, columns[position]) for position in read]
    origins += [Origin(name, None) for name in names]
    of_column = {position: place for place, position in enumerate(read)}
    of_other = iter(range(len(read), len(origins)))
    return Lineage(origins, [of_column[p] if p >= 0 else next(of_other) for p in positions])
