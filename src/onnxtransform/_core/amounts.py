"""A quantity of memory or time that grows with the number of rows in a batch."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from onnxtransform._core.types import Array


@dataclass(frozen=True, slots=True)
class Amount:
    fixed: float = 0.0
    per_row: float = 0.0

    def at(self, rows: float) -> float:
        return self.fixed + rows * self.per_row

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.fixed + other.fixed, self.per_row + other.per_row)

    def __mul__(self, factor: float) -> "Amount":
        return Amount(self.fixed * factor, self.per_row * factor)

    def __bool__(self) -> bool:
        return bool(self.fixed or self.per_row)


NOTHING = Amount()


def as_table(amounts: Iterable[Amount]) -> Array:
    """An array with a row per amount, whose two columns are its fixed part and its part per row."""
    return np.array([(each.fixed, each.per_row) for each in amounts], float).reshape(-1, 2)


def at(table: Array, rows: float) -> Array:
    """The value of each amount in a table, for a batch of this many rows."""
    return table[..., 0] + rows * table[..., 1]


def upper_bound(table: Array) -> Amount:
    """An amount that no row of the table exceeds, for any batch."""
    return Amount(*table.max(axis=0, initial=0).tolist())


def rows_within(table: Array, budget: float) -> int:
    """The most rows for which every amount in the table stays within the budget."""
    room = (budget - table[..., 0]) / np.maximum(table[..., 1], 1e-9)
    return int(max(np.min(room, initial=2**40), 0))
