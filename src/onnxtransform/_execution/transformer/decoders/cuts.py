"""Compute one of a decoder's formulas as the graph would, for some tokens of a sequence."""

import bisect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.transformer.decoders import reader as sizes
from onnxtransform._execution.transformer.decoders.obstacles import require_inputs
from onnxtransform._execution.transformer.decoders.reader import DecoderReader
from onnxtransform._execution.transformer.formulas import Formulas
from onnxtransform._graph.decoder_signature import Role

LENGTH_ROLES: tuple[Role, ...] = ("mask", "positions", "cache positions", "source mask")
"""The inputs whose values follow from the lengths alone."""
_SIZES = (sizes.NEW_SIZES, sizes.PAST_SIZES, sizes.ALL_SIZES, sizes.SOURCE_SIZES)
_LARGEST_THRESHOLD = 2**21  # larger numbers stand for "to the end"
_MOST_NUMBERS = 64  # in a constant that is no table


class Cuts:
    """A cut is the tokens from ``start`` up to ``stop``, with all earlier ones in the cache."""

    def __init__(
        self, reader: DecoderReader, array: str, what: str, roles: Collection[Role] = LENGTH_ROLES
    ) -> None:
        """``what`` names the array in a reason. It may read only the inputs with these roles."""
        part, self._array = reader.part, array
        self.formulas = Formulas(reader.arrays.formulas, reader.arrays.constants, [array])
        self._roles = {name: role for role, name in part.inputs.items() if role in roles}
        require_inputs(reader, self.formulas, [*self._roles, *_SIZES], what)
        self._dtypes = {name: part.dtype(name) for name in self._roles}
        self.has_past = reader.has_past
        """Without one, the graph computes all tokens up to ``stop``."""
        first, second = reader.levels.starts[reader.source_level].tokens
        self._fixed_source = first if first == second else 0
        tensors = reader.arrays.tensors(self.formulas.computed)
        constants = reader.probes.view.analysis.constants
        self.nodes = [reader.graph.producers[each] for each in tensors if each not in constants]
        """The nodes that it stands for, but for those that compute constants."""
        read = {name for node in self.nodes for name in node.reads if name in constants}
        self._tables = [reader.probes.known_shape(name) or () for name in read]
        folded = (reader.probes.fixed_value(name) for name in read)
        self._numbers = [*self.formulas.constants.values(), *(n for n in folded if n is not None)]
        shapes = (reader.probes.known_shape(name) or () for name in tensors)
        self.is_square = any(sum(map(reader.is_whole_length, each)) > 1 for each in shapes)
        """Whether even a cut of one token computes something for all pairs of tokens."""

    def compute(self, start: int, stop: int, source: int = 0, ids: Array | None = None) -> Array:
        """Unless it is given, the source's length varies, so that a dependence on it shows."""
        start, source = start * self.has_past, self._fixed_source or source or 2 + stop % 7
        counts = dict(zip(_SIZES, (stop - start, start, stop, source), strict=True))
        feeds: dict[str, Any] = {}
        for name in self.formulas.inputs:
            match self._roles.get(name):
                case None:
                    feeds[name] = 1, counts[name]
                case "ids":
                    feeds[name] = np.asarray(ids, self._dtypes[name])[None]
                case "mask" | "source mask" as role:
                    one = self._dtypes[name].type(1)
                    feeds[name] = np.broadcast_to(one, (1, stop if role == "mask" else source))
                case role:
                    positions = np.arange(start, stop, dtype=self._dtypes[name])
                    feeds[name] = positions[None] if role == "positions" else positions
        return np.asarray(self.formulas.compute(feeds)[self._array], FLOAT32)

    def thresholds(self) -> set[int]:
        """Give its numbers and its tables' lengths, which is where it may change its ways."""
        found = set[int]()
        for each in self._numbers:
            if each.size > _MOST_NUMBERS:
                found.update(each.shape)
            elif each.dtype.kind in "iuf":
                numbers = each.ravel().astype(float)
                numbers = numbers if each.dtype.kind == "f" else abs(numbers)
                found.update(int(n) for n in numbers if 0 < n <= _LARGEST_THRESHOLD)
        return found

    def longest_table(self) -> int:
        """Tables that stay in their file count too, unlike in ``thresholds``."""
        return max((size for shape in self._tables for size, _ in shape), default=0)


def first_cuts(count: int) -> list[tuple[int, int]]:
    """Several ways to reach the first tokens, among them the edge cases of one token and none."""
    cuts = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 9), (0, count), (5, count), (count - 1, count)]
    return [(start, stop) for start, stop in cuts if 0 <= start < stop <= count]


def reach(compute: Callable[[int, int], Array], far: int) -> int:
    """Give the most tokens, up to ``far``, for which the tables behind a function have rows."""

    def fails(count: int) -> bool:
        try:
            compute(count - 1, count)
        except (IndexError, ValueError):
            return True
        return False

    return bisect.bisect(range(1, far), False, key=fails) if fails(far) else far
