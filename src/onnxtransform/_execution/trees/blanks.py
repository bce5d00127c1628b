"""A graph may test a column for blank strings, which are too many for a list of categories."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.feed_forms import Vocabulary
from onnxtransform._core.types import Array
from onnxtransform._graph.node import Node

_RANGE = r"\\x\{([0-9a-f]{1,4})\}-\\x\{([0-9a-f]{1,4})\}"


def spaces_of(node: Node) -> str:
    """The characters of a ``RegexFullMatch`` for a run of spaces. Any other node has none."""
    pattern = node.attribute("pattern", "") if node.op == "RegexFullMatch" else ""
    pattern = pattern.decode(errors="replace") if isinstance(pattern, bytes) else pattern
    if not re.fullmatch(rf"\[(?:{_RANGE}){{1,32}}\]\+", pattern):
        return ""
    ends = [(int(low, 16), int(high, 16)) for low, high in re.findall(_RANGE, pattern)]
    spaces = "".join(chr(point) for low, high in ends for point in range(low, high + 1))
    return spaces if spaces.isspace() and all(low <= high for low, high in ends) else ""


def vocabulary_for(values: list[Any], readers: Sequence[Node]) -> Vocabulary:
    """Raises OverflowError if the nodes that read the column differ in what they call blank."""
    kinds = set(filter(None, map(spaces_of, readers)))
    if len(kinds) > 1:
        raise OverflowError
    return VocabularyWithBlanks(values, kinds.pop()) if kinds else Vocabulary(values)


class VocabularyWithBlanks(Vocabulary):
    """The blank strings that are no category share one more code."""

    def __init__(self, values: Sequence[str], spaces: str) -> None:
        known, blank = set(values), spaces[0]
        while blank in known:
            blank += spaces[0]
        super().__init__([*values, blank])
        self._spaces, self._blank, self._unknown = spaces, len(values), len(values) + 1

    def code_of(self, fill: str | None) -> int:
        code = super().code_of(fill)
        return self._blank if code == self._unknown and self._is_blank(fill) else code

    def encode(
        self, cells: Any, codes: Array, fill: str | None = None, for_none: str | None = None
    ) -> bool:
        if not super().encode(cells, codes, fill, for_none):
            return False
        rows = np.flatnonzero(codes == self._unknown)
        if len(rows) and isinstance(cells, np.ndarray):
            codes[rows[list(map(self._is_blank, cells[rows]))]] = self._blank
        elif len(rows):
            import pyarrow.compute as pc  # it is slow to import, and most models do without it

            unknown = cells.take(pa.array(rows))
            rest = pc.binary_length(pc.utf8_ltrim(unknown, self._spaces))
            blank = pc.and_(pc.equal(rest, 0), pc.not_equal(pc.binary_length(unknown), 0))
            codes[rows[blank.fill_null(False).to_numpy(False)]] = self._blank
        return True

    def _is_blank(self, cell: Any) -> bool:
        return isinstance(cell, str) and bool(cell) and not cell.strip(self._spaces)
