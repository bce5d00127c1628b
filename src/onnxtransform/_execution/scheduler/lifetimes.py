"""Find when each tensor is alive, over a sequence of steps or nodes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from onnxtransform._core.types import Array


class Work(Protocol):
    @property
    def inputs(self) -> Sequence[str]: ...
    @property
    def outputs(self) -> Sequence[str]: ...


class Lifetimes(NamedTuple):
    """Tensors, in the order in which they are produced. Sizes come and go as tables of amounts."""

    names: list[str]
    first: Array
    """The position that produces each tensor, or -1 for an input."""
    last: Array
    """The last position that needs it, or ``length`` for an output."""
    length: int

    @classmethod
    def of(cls, work: Sequence[Work], inputs: Iterable[str], outputs: Iterable[str]) -> "Lifetimes":
        first = dict.fromkeys(inputs, -1)
        last = dict(first)
        for position, each in enumerate(work):
            for name in each.inputs:
                last[name] = position
            for name in each.outputs:
                first[name] = last[name] = position
        last.update(dict.fromkeys(outputs, len(work)))
        ends = np.array([last[name] for name in first], np.intp)
        return cls(list(first), np.array([*first.values()], np.intp), ends, len(work))

    def during(self, sizes: Array) -> Array:
        """What is alive while each position runs."""
        return self._total(sizes, np.maximum(self.first, 0))[: self.length]

    def before(self, sizes: Array) -> Array:
        """What is alive before each position, and after the last."""
        return self._total(sizes, self.first + 1)[:-1]

    def _total(self, sizes: Array, starts: Array) -> Array:
        changes = np.zeros((self.length + 2, 2))
        np.add.at(changes, starts, sizes)
        np.subtract.at(changes, self.last + 1, sizes)
        return changes.cumsum(axis=0)
