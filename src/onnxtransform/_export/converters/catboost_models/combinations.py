"""Look small integers up by combinations of categories and tests, for many combinations at once.

A combination's digits make one number in a mixed radix. That is the position in a table, or goes
through a hash map if most positions would be empty. In between, the rows of X run along the last
axis, so that each node works on long runs of memory.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import FLOAT32, INT64, Array, DType
from onnxtransform._export.features import Feature, matrix_features
from onnxtransform._export.fields import ML
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.trees import count_edges
from onnxtransform._model.builder import Builder

_INT32 = np.dtype(np.int32)
_SMALL_TABLE, _POSITIONS_PER_KEY = 2**12, 16
_MOST_BYTES, _KEY_BYTES = 2**30, 16


@dataclass(frozen=True)
class Among:
    """The code of a categorical column, which is less than ``radix``."""

    column: int
    radix: int


@dataclass(frozen=True)
class Equals:
    """Whether a categorical column has this code."""

    column: int
    code: int
    radix = 2


@dataclass(frozen=True)
class Above:
    """Whether a number is above the border."""

    feature: Feature
    border: float
    if_missing: bool
    radix = 2


Digit = Among | Equals | Above


class Combination(NamedTuple):
    digits: tuple[Digit, ...]
    keys: Array
    """A row of the digits' values for each known combination."""
    values: Array
    """A row of results for each key, and last one for any other. None is negative."""

    @property
    def size(self) -> int:
        return math.prod(digit.radix for digit in self.digits)

    @property
    def strides(self) -> Array:
        return np.cumprod([1, *(digit.radix for digit in self.digits[:-1])])

    @property
    def is_dense(self) -> bool:
        return self.size <= _SMALL_TABLE + _POSITIONS_PER_KEY * len(self.keys)

    def dense_table(self) -> Array:
        table = np.tile(self.values[-1], (self.size, 1))
        table[self.keys @ self.strides] = self.values[:-1]
        return table


def looked_up(
    step: PipelineStep, combinations: Sequence[Combination], codes: Mapping[int, str]
) -> list[list[Feature]]:
    """Give each combination's results as features. ``codes`` has a column of int64 for each
    categorical column.
    """
    add = step.add
    dense, sparse = (
        sorted(
            (place for place, each in enumerate(combinations) if each.is_dense == wanted),
            key=lambda place: len(combinations[place].digits),
        )
        for wanted in (True, False)
    )
    _check_size(combinations)
    digits, places = _digits(step, [d for each in combinations for d in each.digits], codes)
    tables, rows = [combinations[place].dense_table() for place in dense], list[str]()
    rows += _numbers(add, [combinations[place] for place in dense], digits, places, _INT32)
    if hashed := [combinations[place] for place in sparse]:
        numbers = _numbers(add, hashed, add.cast(digits, INT64), places, INT64)
        found, distinct = _through_map(add, hashed, add("Concat", *numbers, axis=0))
        rows, tables = [*rows, found], tables + distinct
    widths = [table.shape[1] for table in tables]
    results = _gathered(add, add("Concat", *rows, axis=0), tables)
    features = iter(matrix_features(results, sum(widths), FLOAT32, FLOAT32))
    own = {p: [*itertools.islice(features, n)] for p, n in zip(dense + sparse, widths, strict=True)}
    return [own[place] for place in range(len(combinations))]


def _check_size(combinations: Sequence[Combination]) -> None:
    size = sum(
        each.size * each.values.shape[1] if each.is_dense else _KEY_BYTES * len(each.keys)
        for each in combinations
    )
    if size > _MOST_BYTES or sum(each.size for each in combinations) >= 2**63:
        raise Declined(
            "it combines too many categories for one model file", "train with fewer combinations"
        )


def _column(add: Builder, values: Sequence[int] | Array, dtype: DType = _INT32) -> str:
    return add.constant(np.reshape(values, (-1, 1)), dtype)


def _digits(
    step: PipelineStep, digits: Sequence[Digit], codes: Mapping[int, str]
) -> tuple[str, dict[Digit, int]]:
    """Give a matrix of int32 with a row for each distinct digit, and each one's row."""
    add, distinct = step.add, dict.fromkeys(digits)
    among = [each for each in distinct if isinstance(each, Among)]
    equals = [each for each in distinct if isinstance(each, Equals)]
    above = [each for each in distinct if isinstance(each, Above)]
    columns = add.cast(add("Transpose", add("Concat", *codes.values(), axis=1)), _INT32)
    parts = [add("Gather", columns, add.integers([[*codes].index(d.column) for d in among]))]
    if equals:
        tested = add("Gather", columns, add.integers([[*codes].index(d.column) for d in equals]))
        parts.append(add.cast(add("Equal", tested, _column(add, [d.code for d in equals])), _INT32))
    if above:
        parts.append(add.cast(_are_above(step, above), _INT32))
    ordered: list[Digit] = [*among, *equals, *above]
    places = {digit: place for place, digit in enumerate(ordered)}
    return add("Concat", *parts, axis=0), places


def _are_above(step: PipelineStep, tests: Sequence[Above]) -> str:
    """Trees count the borders, since their thresholds move back through inexact operations."""
    add, borders = step.add, dict[tuple[Feature, bool], list[float]]()
    for test in sorted(tests, key=lambda each: each.border):
        borders.setdefault((test.feature, test.if_missing), []).append(test.border)
    filled = [
        feature.then(Replace(Span.of(math.nan), math.inf if high else -math.inf))
        for feature, high in borders
    ]
    counts = count_edges(step, filled, [np.nextafter(each, np.inf) for each in borders.values()])
    owners = [[*borders].index((test.feature, test.if_missing)) for test in tests]
    ranks = [borders[test.feature, test.if_missing].index(test.border) for test in tests]
    own = add("Gather", add("Transpose", add.cast(counts, _INT32)), add.integers(owners))
    return add("Greater", own, _column(add, ranks))


def _numbers(
    add: Builder,
    combinations: Sequence[Combination],
    digits: str,
    places: Mapping[Digit, int],
    dtype: DType,
) -> list[str]:
    """A row of numbers for each combination, as one matrix for each run of equally long ones."""
    parts = []
    for length, run in itertools.groupby(combinations, lambda each: len(each.digits)):
        group, total = list(run), ""
        for slot in range(length):
            term = add("Gather", digits, add.integers([places[c.digits[slot]] for c in group]))
            if total:
                strides = _column(add, [each.strides[slot] for each in group], dtype)
                term = add("Add", total, add("Mul", term, strides))
            total = term
        parts.append(total)
    return parts


def _through_map(
    add: Builder, combinations: Sequence[Combination], numbers: str
) -> tuple[str, list[Array]]:
    """Give each number's row in a table of its combination's distinct results, and those tables."""
    starts = np.cumsum([0, *(each.size for each in combinations[:-1])])
    keys, rows, tables = [-1], [0], []  # the operator takes no empty map
    for start, each in zip(starts, combinations, strict=True):
        differs = (each.values[:-1] != each.values[-1]).any(axis=1)
        distinct, own = np.unique(each.values[:-1][differs], axis=0, return_inverse=True)
        keys += (start + each.keys[differs] @ each.strides).tolist()
        rows += (own.ravel() + 1).tolist()
        tables.append(np.vstack([each.values[-1], distinct]))
    add.require(ML, 2)
    found = add(
        "LabelEncoder",
        add("Add", numbers, _column(add, starts, INT64)),
        domain=ML,
        keys_int64s=keys,
        values_int64s=rows,
        default_int64=0,
    )
    return add.cast(found, _INT32), tables


def _gathered(add: Builder, rows: str, tables: Sequence[Array]) -> str:
    """Give a matrix of float32 with the tables' rows side by side, for each row of X."""
    firsts = np.cumsum([0, *(table.size for table in tables)])
    owners = np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables])
    starts = [
        first + len(table) * np.arange(table.shape[1])
        for first, table in zip(firsts, tables, strict=False)
    ]
    places = add("Gather", rows, add.integers(owners))
    places = add.reshape(add("Add", places, _column(add, np.concatenate(starts))), [-1])
    narrow = np.min_scalar_type(max(table.max() for table in tables))
    cells = np.concatenate([table.T.astype(narrow).ravel() for table in tables])
    found = add.reshape(add("GatherElements", add.constant(cells), places), [len(owners), -1])
    return add.cast(add("Transpose", found), FLOAT32)
