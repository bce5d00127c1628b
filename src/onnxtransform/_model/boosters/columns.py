"""The inputs of a saved booster's graph, and the matrix that its trees read from them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from onnxtransform._core.errors import listing
from onnxtransform._core.types import FLOAT64, INT64, STRING, DType
from onnxtransform._model.additive import Cells
from onnxtransform._model.boosters.lightgbm import ZERO
from onnxtransform._model.boosters.saved import EXPORT_IT, Categories, Reading, Unreadable
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._model.guards import category_guard_name
from onnxtransform._model.metadata import MISSING_INTEGER, MISSING_TEXT, Markers
from onnxtransform._model.trees.writer import LEAF, ML, TreeNodes

_MOST_INPUTS = 2**17


class BoosterColumns:
    """Each feature is an input of its own name. Without names, all are one matrix, X."""

    def __init__(
        self,
        add: Builder,
        width: int,
        names: Sequence[str] | None,
        categories: dict[int, Categories],
    ) -> None:
        self._add, self._width, self._coded = add, width, [*categories]
        self.markers: dict[str, Markers] = {}
        self.categorical: dict[str, str] = {}
        """The entry of that name in the metadata."""
        self._columns: list[str] = []
        # pandas numbers the columns of a frame that was made of an array.
        if not categories and (not names or [*names] == [*map(str, range(width))]):
            self._input(add.fresh("X"), FLOAT64, width)
            return
        if width > _MOST_INPUTS:
            raise Unreadable(f"it names more than {_MOST_INPUTS:,} features", "train on a matrix")
        names = names or [f"x{place}" for place in range(width)]
        if len(set(names)) < width or not all(map(_is_name, names)):
            raise Unreadable("its features do not each have a name of their own", EXPORT_IT)
        for place, name in enumerate([*map(add.fresh, names)]):
            own = categories.get(place)
            self._columns.append(self._codes(name, own) if own else self._input(name, FLOAT64))

    def matrix_for(self, nodes: TreeNodes, dtype: DType) -> str:
        """All columns come first, so that a table must have each, in its type, as in the library.

        Those that a split reads in another way follow.
        """
        add, width, features = self._add, self._width, nodes.features
        splits = nodes.modes != LEAF
        # The code of a named category is a whole number already.
        whole = splits & (features >= Reading.TRUNCATED * width)
        features[whole & np.isin(features % width, self._coded)] %= width
        derived = splits & (features >= width)
        others, places = np.unique(features[derived], return_inverse=True)
        features[derived] = width + places
        parts = [self._select(None, dtype)]
        for reading, group in itertools.groupby(others.tolist(), lambda each: each // width):
            values = self._select([each % width for each in group], dtype)
            parts.append(_as_read(add, values, Reading(reading), dtype))
        return add("Concat", *parts, axis=1) if parts[1:] else parts[0]

    @property
    def cells(self) -> tuple[Cells, ...]:
        """The inputs' places, in the order of the features."""
        length = 1 if self._columns else self._width
        return tuple(Cells(each.name, 0, length) for each in self._add.graph.input)

    def _select(self, places: list[int] | None, dtype: DType) -> str:
        add = self._add
        if self._columns:
            chosen = [self._columns[place] for place in places] if places else self._columns
            values = add("Concat", *chosen, axis=1)
        else:
            values = add.graph.input[0].name
            values = add("Gather", values, add.integers(places), axis=1) if places else values
        return values if dtype == FLOAT64 else add.cast(values, dtype)

    def _input(self, name: str, dtype: DType, width: int = 1) -> str:
        value = helper.make_tensor_value_info(name, element_type(dtype), ["N", width])
        self._add.graph.input.append(value)
        return name

    def _codes(self, name: str, categories: Categories) -> str:
        """Give the code of each value as a double, and NaN for a null."""
        add, values, count = self._add, categories.values, len(categories.values)
        dtype = _type_of(name, values)
        keys = np.array([*values, self._marker(name, values, dtype)], dtype)
        self.categorical[name] = (
            "doubtful"
            if categories.doubtful
            else "text"
            if dtype == STRING
            else "codes"
            if values == [*range(count)]
            else "numbers"
        )
        table: dict[str, Any] = {"values_int64s": range(count + 1), "default_int64": count + 1}
        if dtype == FLOAT64:
            table["keys_tensor"] = numpy_helper.from_array(keys)
        else:
            table["keys_strings" if dtype == STRING else "keys_int64s"] = keys.tolist()
        add.require(ML, 4 if dtype == FLOAT64 else 2)
        found = add("LabelEncoder", self._input(name, dtype), domain=ML, **table)
        codes = add("Gather", add.constant([*range(count), np.nan, np.nan], FLOAT64), found)
        if not categories.strict:
            return codes
        # This encoder has no column for an unseen value, and so fails under the column's name.
        is_new = add("Gather", add.integers([0] * (count + 1) + [1]), found)
        check = add.fresh(category_guard_name(name))
        one = add("OneHotEncoder", is_new, name=check, domain=ML, cats_int64s=[0], zeros=0)
        return add("Mul", codes, add.cast(add.reshape(one, [-1, 1]), FLOAT64))

    def _marker(self, name: str, values: list[Any], dtype: DType) -> Any:
        """Choose the value that is fed for a null, which must be no category."""
        if dtype == FLOAT64:
            return np.nan
        taken = set(values)
        markers: Any = (
            (MISSING_TEXT + "_" * extra for extra in itertools.count())
            if dtype == STRING
            else itertools.count(MISSING_INTEGER)
        )
        marker = next(each for each in markers if each not in taken)
        self.markers[name] = Markers(marker, marker, marker)
        return marker


def _is_name(text: str) -> bool:
    return bool(text) and "\0" not in text and _is_unicode(text)


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _type_of(name: str, values: list[Any]) -> DType:
    kinds, dtype = set(map(type, values)), None
    if kinds <= {str} and all(map(_is_unicode, values)):
        dtype = STRING
    elif kinds <= {int, bool} and all(-(2**63) <= each < 2**63 for each in values):
        dtype = INT64
    elif kinds == {float} and not np.isnan(values).any():
        dtype = FLOAT64
    if dtype is None or len(set(values)) < len(values):
        raise Unreadable(
            f"the categories of column {name!r} ({listing(values)}) are not distinct strings or "
            "distinct numbers",
            "train with categories of one of those types",
        )
    return dtype


def _as_read(add: Builder, values: str, reading: Reading, dtype: DType) -> str:
    if reading == Reading.ZERO_AS_MISSING:
        is_zero = add("LessOrEqual", add("Abs", values), add.constant(ZERO, dtype))
        return add("Where", is_zero, add.constant(np.nan, dtype), values)
    if reading == Reading.TRUNCATED:  # no negative number is a category, so they need no ceiling
        rounds_to_zero = add("Less", add("Abs", values), add.constant(1, dtype))
        values = add("Where", rounds_to_zero, add.constant(0, dtype), values)
    return add("Floor", values)
