"""The costs of a program's steps for rows of one shape, together with the tensors between them."""

import functools
import operator
from typing import Any

import numpy as np

from onnxtransform._core.amounts import as_table
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.activations import stored_share
from onnxtransform._execution.scheduler.lifetimes import Lifetimes
from onnxtransform._execution.scheduler.step import Cost, Program, Step
from onnxtransform._graph.tensors import BatchSizes

_CASTING_COPIES = 2  # list cells are gathered and cast before they are laid out as a batch
_SAVED_BY_CODES = 0.9  # of the bytes that are allowed for a string


class CostTable:
    """Arrays have an entry for each step. Amounts come as tables, as in ``_core.amounts``."""

    def __init__(
        self,
        program: Program,
        sizes: BatchSizes,
        known: dict[Step[Any], Cost] | None = None,
        in_place: bool = False,
    ) -> None:
        """``known`` holds the costs that steps have given for these sizes, and is added to.

        With ``in_place``, the inputs that can be read from the table itself take no memory.
        """
        self.program, self.sizes = program, sizes
        self.known = known = {} if known is None else known
        known.update({step: step.cost(sizes) for step in program.steps if step not in known})
        self.costs = [known[step] for step in program.steps]
        self._lifetimes = Lifetimes.of(program.steps, program.inputs, program.outputs)
        self._bytes = np.array([*map(sizes.bytes, self._lifetimes.names)], float).reshape(-1, 2)
        if in_place:
            self._bytes[[name in program.in_place for name in self._lifetimes.names]] = 0

    def numbers(self, field: str) -> Array:
        """One field of each step's cost, such as "weights.held"."""
        return np.array([*map(operator.attrgetter(field), self.costs)], float)

    def amounts(self, field: str) -> Array:
        return as_table(map(operator.attrgetter(field), self.costs))

    @functools.cached_property
    def buffers(self) -> Array:
        """The tensors that are alive outside each step as it runs, and its temporary buffers."""
        return np.asarray(self._lifetimes.during(self._bytes) + self.amounts("buffers"))

    @functools.cached_property
    def working_set(self) -> Array:
        """All that a batch has alive during each step, without what allocators waste."""
        forms, names = self.program.feed_forms, self._lifetimes.names
        coded = [name in forms and bool(forms[name].vocabularies) for name in names]
        strings = self._lifetimes.during(self._bytes * np.reshape(coded, (-1, 1)))
        return np.asarray(
            np.maximum(self.buffers - _SAVED_BY_CODES * strings, self.amounts("live"))
        )

    @functools.cached_property
    def casting(self) -> Array:
        """What it takes to make a batch's feeds, beside the feeds themselves."""
        return np.asarray(_CASTING_COPIES * self._bytes[: len(self.program.inputs)].sum(axis=0))

    def waiting(self, storage: str | None) -> Array:
        """What a batch holds before each step and after the last, if it has to wait there."""
        ends = {*self.program.inputs, *self.program.outputs}
        shares = [
            1.0 if name in ends else stored_share(self.sizes[name], storage)
            for name in self._lifetimes.names
        ]
        return self._lifetimes.before(self._bytes * np.reshape(shares, (-1, 1)))

    @property
    def estimated(self) -> str:
        """The name of the first thing whose size cannot be known beforehand, if there is one."""
        inputs = (f"input {name!r}" for name in self.program.inputs if not self.sizes.exact([name]))
        return next(filter(None, [*inputs, *(cost.estimated for cost in self.costs)]), "")

    def last_uses(self) -> list[tuple[str, ...]]:
        """For each step, the tensors that nothing needs once it has run."""
        found: list[list[str]] = [[] for _ in range(len(self.costs) + 1)]
        for name, last in zip(self._lifetimes.names, self._lifetimes.last.tolist(), strict=True):
            found[max(last, 0)].append(name)
        return [*map(tuple, found[:-1])]
