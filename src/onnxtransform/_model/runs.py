"""A list of integers that mostly repeat or count up, in a few numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxtransform._core.types import Array

MOST_ITEMS = 2**26


@dataclass(frozen=True)
class Runs:
    """Each run is its first value, its length, and its step, which is 0 or 1."""

    runs: tuple[tuple[int, int, int], ...] = ()

    @classmethod
    def of(cls, values: Any) -> Self:
        runs: list[list[int]] = []
        for value in np.asarray(values, np.int64).tolist():
            first, length, step = runs[-1] if runs else (0, 0, 0)
            if length == 1 and value - first in (0, 1):
                runs[-1] = [first, 2, value - first]
            elif length > 1 and value == first + length * step:
                runs[-1][1] += 1
            else:
                runs.append([value, 1, 0])
        return cls(tuple((first, length, step) for first, length, step in runs))

    @classmethod
    def counting(cls, length: int) -> Self:
        return cls(((0, length, 1),) if length else ())

    @classmethod
    def parse(cls, numbers: list[int], allowed: range) -> Self:
        """The inverse of ``flat``. Raises ValueError unless all values are among the allowed."""
        if not all(type(each) is int for each in numbers):
            raise ValueError
        runs = tuple(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))
        for first, length, step in runs:
            ends = first, first + (length - 1) * step
            if length < 1 or step not in (0, 1) or not all(end in allowed for end in ends):
                raise ValueError
        if sum(numbers[1::3]) > MOST_ITEMS:
            raise ValueError
        return cls(runs)

    def flat(self) -> list[int]:
        return [number for run in self.runs for number in run]

    def array(self) -> Array:
        firsts, lengths, steps = np.array(self.runs, np.int64).reshape(-1, 3).T
        places = np.arange(len(self)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return np.asarray(np.repeat(firsts, lengths) + np.repeat(steps, lengths) * places)

    def __len__(self) -> int:
        return sum(length for _, length, _ in self.runs)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.runs + other.runs)
