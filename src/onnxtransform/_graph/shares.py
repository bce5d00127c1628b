"""What our own nodes compute. ``rewrites/contributions.py`` appends them, and no file has one.

A row of contributions has ``width`` values and then its base. Each node adds the *share* of one
tree ensemble or one matrix product to the row that the node before it gave.
"""

import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from onnxtransform._core.errors import ModelError
from onnxtransform._core.message import Words
from onnxtransform._core.types import Array


class Choice(NamedTuple):
    """The tensor that says which score is explained in each row."""

    tensor: str
    labels: tuple[Any, ...] | None
    """The value that it holds for each score, or None if it holds scores and the best is meant."""


class Game(NamedTuple):
    """A tree ensemble, and how its features become players and then columns of the result."""

    tensor: str
    """The node's last output."""
    players: Array
    """The player of each column of the node's input."""
    columns: Array
    """The result's column for each player, or -1 for one that is listed in ``shared``."""
    shared: tuple[tuple[int, ...], ...]
    """For each -1 in turn, the columns that get equal parts of that player's value."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Share:
    width: int
    bias: Array
    """This is added to the base. It has an entry for each score that a row may choose."""
    choice: Choice | None = None
    earlier: str | None = None
    """The tensor with the sum of the shares before this one."""
    guards: tuple[str, ...] = ()
    """These tensors are computed only because their nodes fail on a row that the model refuses."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeShare(Share):
    game: Game
    scores: Array
    """The score to which each of the node's targets adds, or -1 for none."""
    scales: Array
    """The factor with which each target does so."""
    covers: Array | None
    """A count for each node, or None for the file's own covers."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearShare(Share):
    matrix: str
    weights: Array
    """A row for each column of the matrix, and a column for each score."""
    columns: Array
    """The result's column for each column of the matrix."""
    means: Array


@dataclass(eq=False)
class CoverCount:
    """Its node counts the rows that reach each node of the trees, and gives a column of zeros."""

    game: Game
    guards: tuple[str, ...]
    counts: Array | None = None
    """The counts so far. Whoever runs a background takes them away afterwards."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class MatrixCopy(NamedTuple):
    """Its node gives a linear model's features as doubles, so that their means can be taken."""

    matrix: str
    width: int
    guards: tuple[str, ...]


OwnNode: TypeAlias = TreeShare | LinearShare | CoverCount | MatrixCopy


def not_additive(
    reason: str, hint: Words = "export its source with to_onnx, which records what they need"
) -> ModelError:
    return ModelError(f"This model has no exact contributions: {reason}.", hint + ".")


def result_width(own: OwnNode) -> int:
    if isinstance(own, Share):
        return own.width + 1
    return own.width if isinstance(own, MatrixCopy) else 1
