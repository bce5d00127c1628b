"""What every table adapter offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

from onnxtransform._core.columns import Piece


class Table(ABC):
    data: Any
    rows: int
    names: list[Hashable]
    named: bool = True
    """False if the names are only positions."""
    row_major: ClassVar[bool] = False
    """Whether results should be laid out row by row."""
    has_two_nulls: bool = False
    """Whether a column of objects may hold NaN or None, which scikit-learn tells apart."""
    keyed_rows: ClassVar[bool] = False
    """Whether each row has keys of its own, so that a missing column is the fault of a row."""

    @abstractmethod
    def select(self, positions: Sequence[int]) -> list[Piece]:
        """Select these columns in this order, touching no others."""

    def select_numbers(self, positions: Sequence[int]) -> list[Piece]:
        """Select for a caller that casts each cell to a number, and so needs only its value."""
        return self.select(positions)

    @abstractmethod
    def assemble(self, keep: Sequence[int], results: list[Piece]) -> Any:
        """A table of this kind: the kept columns as they are, then the results."""

    @staticmethod
    @abstractmethod
    def build(pieces: list[Piece], like: "Table") -> Any:
        """A new table of this library, for the rows of a table of any library."""


def runs(positions: Sequence[int]) -> list[slice]:
    """The positions as runs of neighbours."""
    if isinstance(positions, range) and positions:
        return [slice(positions.start, positions.stop)]
    found: list[list[int]] = []
    for position in positions:
        if found and found[-1][1] == position:
            found[-1][1] += 1
        else:
            found.append([position, position + 1])
    return [slice(*run) for run in found]
