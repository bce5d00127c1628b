"""The shapes of a batch's inputs, as a function of its number of rows."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from onnxtransform._core.message import Message, Words


class InputShape(NamedTuple):
    name: str
    row: tuple[int, ...]
    row_axis: int | None
    """The axis that runs over rows, or None if the input is the same size for any batch."""

    def at(self, rows: int) -> tuple[int, ...]:
        if self.row_axis is None:
            return self.row
        return (*self.row[: self.row_axis], rows, *self.row[self.row_axis :])


class BatchShape(NamedTuple):
    inputs: tuple[InputShape, ...]
    """The tensor inputs. The size of a sequence or a map is not known beforehand."""
    fixed_rows: int | None = None
    """The number of rows in every run, if that is not free."""

    def at(self, rows: int) -> dict[str, tuple[int, ...]]:
        return {shape.name: shape.at(rows) for shape in self.inputs}

    def to_plain(self) -> tuple[Any, ...]:
        return [tuple(shape) for shape in self.inputs], self.fixed_rows

    @classmethod
    def from_plain(cls, plain: tuple[Any, ...]) -> "BatchShape":
        return cls(tuple(InputShape(*shape) for shape in plain[0]), plain[1])


class Reserve(NamedTuple):
    """Memory that feeding some rows takes, and that no shape shows."""

    nbytes: int = 0
    reason: Words = ""
    """These sentences end the message when the limit is too small."""
    share: float = 0
    """Under a larger limit, it would take up to this share of the limit on top."""
    column: Hashable | None = None
    """The column that the reason names."""

    @classmethod
    def total(cls, *parts: "Reserve") -> "Reserve":
        return cls(
            sum(each.nbytes for each in parts),
            Message(*(each.reason for each in parts)),
            sum(each.share for each in parts),
            next((each.column for each in parts if each.column is not None), None),
        )
