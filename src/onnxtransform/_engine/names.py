"""Match the names of a model's inputs with those of a table's columns."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

# TensorFlow adds an output's index to a name, and a SavedModel the name of its signature.
_TENSORFLOW = re.compile(r"(?:serving_default_)?(.+):\d+")
_NUMBERED = re.compile(r"(.*\D)\d+")  # ML.NET numbers a name that it has used before


class NameMatcher:
    def __init__(self, inputs: Collection[str], columns: Sequence[Hashable]) -> None:
        self._similar: dict[str, list[Hashable]] = defaultdict(list)
        for column in columns:
            self._similar[_loose(column)].append(column)
        self._inputs = {_loose(name) for name in inputs}
        self._families = {
            found[1] for name in self._similar if (found := _NUMBERED.fullmatch(name))
        }
        self.has_twins = any(
            name[cut:].isdecimal() and name[:cut] in inputs
            for name in inputs
            for cut in range(1, len(name))
        )
        """A converter that meets 'a b' and then 'a_b' names its inputs 'a_b' and 'a_b1'."""

    def similar(self, name: str) -> list[Hashable]:
        """List the columns of that name, ignoring case, spaces and punctuation."""
        return self._similar.get(_loose(name), [])

    def without_suffix(self, name: str) -> list[Hashable]:
        """List the columns that have the input's name without what a converter added to it."""
        if found := _TENSORFLOW.fullmatch(name):
            stem = _loose(found[1])
        elif (found := _NUMBERED.fullmatch(_loose(name))) and found[1] not in self._families:
            stem = found[1]  # beside a column 'x2', the column 'x' is not the missing 'x1'
        else:
            return []
        return [] if stem in self._inputs else self._similar.get(stem, [])


def _loose(name: Hashable) -> str:
    return "".join(filter(str.isalnum, str(name))).casefold() or str(name)
