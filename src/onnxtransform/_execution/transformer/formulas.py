"""The small work around a native program, in NumPy: embeddings, positions, masks and heads."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.types import Array


class Formula(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    """The names of its arguments. An empty name stands for None."""


class Formulas:
    """The formulas that some arrays need, in the order in which they are computed."""

    def __init__(
        self,
        every: Mapping[str, Formula],
        constants: Mapping[str, Array],
        wanted: Iterable[str],
        given: Collection[str] = (),
    ) -> None:
        """``every`` has each formula after those of its inputs."""
        self.wanted = tuple(dict.fromkeys(wanted))
        needed = dict.fromkeys(self.wanted)
        self._steps: list[tuple[str, Formula, list[str]]] = []
        for name in reversed(list(every)):
            if name in needed and name not in given:
                last_uses = [n for n in dict.fromkeys(every[name].inputs) if n and n not in needed]
                needed.update(dict.fromkeys(last_uses))
                self._steps.append((name, every[name], last_uses))
        self._steps.reverse()
        self.constants = {name: constants[name] for name in needed if name in constants}
        self.computed = [name for name, _, _ in self._steps]
        known = {*self.constants, *self.computed}
        self.inputs = tuple(name for name in needed if name not in known)

    def compute(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        values = {**self.constants, **inputs, "": None}
        with np.errstate(all="ignore"):
            for name, (function, arguments), last_uses in self._steps:
                values[name] = function(*[values[each] for each in arguments])
                for each in last_uses:
                    del values[each]
        return {name: values[name] for name in self.wanted}
