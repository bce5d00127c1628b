"""The columns of a model's contributions, gathered from those of all the models inside it."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._export.fields import Field
from onnxtransform._export.lineage import Origin, columns_of_x, lineage_of
from onnxtransform._export.means import training_means
from onnxtransform._export.step import Export, PipelineStep
from onnxtransform._model.additive import WHOLE, Cells


class ResultColumns:
    """Each column gets a number when it is first met, and ``ordered`` gives their final order.

    The members of an ensemble mostly share their features, and so the graph is searched for few.
    """

    def __init__(self, export: Export) -> None:
        self._export = export
        self._origins: list[Origin] = []
        self._numbers: dict[Hashable, int] = {}
        self._of_feature: dict[Hashable, int] = {}
        self._means: dict[Hashable, float] = {}

    def of_features(self, step: PipelineStep) -> Array:
        """The number of each feature's column."""
        if any(each not in self._of_feature for each in step.features):
            origins, places = lineage_of(step)
            firsts = dict(zip(reversed(places), reversed(step.features), strict=True))
            numbers = [
                self._number(origin, firsts[place].field if place in firsts else None)
                for place, origin in enumerate(origins)
            ]
            for feature, place in zip(step.features, places, strict=True):
                self._of_feature.setdefault(feature, numbers[place])
        return np.array([self._of_feature[each] for each in step.features], np.int64)

    def means(self, step: PipelineStep) -> Array:
        if any(each not in self._means for each in step.features):
            self._means.update(zip(step.features, training_means(step).tolist(), strict=True))
        return np.array([self._means[each] for each in step.features])

    def named(self, name: str, owner: Hashable) -> int:
        return self._number(Origin(name, None), owner)

    def of_group(self, numbers: Array) -> int:
        """The column for features that the graph never holds apart, such as a vectorizer's."""
        if (numbers == numbers[0]).all():
            return int(numbers[0])
        first, last = (self._origins[each].name for each in numbers[[0, -1]])
        return self.named(f"{first} to {last} ({len(numbers):,} features)", int(numbers[0]))

    def ordered(self, used: Iterable[int]) -> tuple[tuple[Cells | str, ...], Array]:
        """Give the columns with these numbers, and the position of each number among them."""
        order: dict[Field | None, int] = {f: n for n, f in enumerate(columns_of_x(self._export))}
        numbers = sorted(used, key=lambda n: order.get(self._origins[n].field, len(order) + n))
        positions = np.full(len(self._origins), -1)
        positions[numbers] = np.arange(len(numbers))
        return _as_columns([self._origins[each] for each in numbers]), positions

    def _number(self, origin: Origin, owner: Hashable) -> int:
        """Two members may each have a feature of the same name, which are then kept apart."""
        number = self._numbers.setdefault(origin.field or (origin.name, owner), len(self._origins))
        if number == len(self._origins):
            self._origins.append(origin)
        return number


def _as_columns(origins: Sequence[Origin]) -> tuple[Cells | str, ...]:
    columns: list[Cells | str] = []
    taken, repeats = {each.name for each in origins}, dict[str, Iterator[int]]()
    for name, field in origins:
        last = columns[-1] if columns else ""
        if field and not field.tensor:  # a column of a table that only ``accelerate`` sees
            columns.append(name)
        elif field is None:
            own = name
            while name in repeats and own in taken:
                own = f"{name} ({next(repeats[name])})"
            repeats.setdefault(name, itertools.count(2))
            taken.add(own)
            columns.append(own)
        elif isinstance(last, Cells) and (last.input, last.first + last.length) == (
            field.tensor,
            field.place,
        ):
            columns[-1] = last._replace(length=last.length + 1)
        else:
            columns.append(Cells(field.tensor, WHOLE if field.place is None else field.place, 1))
    return tuple(columns)
