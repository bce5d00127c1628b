"""A model's scores as sums of trees and of matrix products, which is what SHAP values divide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._graph.shares import Game

ReadWeights = Callable[[str], Array | None]
"""This gives a constant tensor of the graph, or None if the tensor is no constant."""


class Cell(NamedTuple):
    """One place in a row of a model input."""

    input: str
    place: int


class TreePart(NamedTuple):
    game: Game
    weights: Array
    """The factor with which each of the node's targets adds to each score."""
    has_covers: bool


class LinearPart(NamedTuple):
    matrix: str
    weights: Array
    """The factor with which each column of the matrix adds to each score."""
    columns: Array
    """The origin of each column of the matrix."""
    means: Array | None


@dataclass(frozen=True)
class Sums:
    sums_to: str
    """What a score is, as ``_model/additive.py`` words it."""
    bias: Array
    classes: tuple[int, ...] | None
    """The position of each score's class, or None if the scores are a regressor's targets."""
    origins: list[Cell | str]
    """What the parts' columns count through. A string names a feature that is no column of X."""
    parts: list[TreePart | LinearPart]

    @property
    def needs_background(self) -> bool:
        return any(
            not part.has_covers if isinstance(part, TreePart) else part.means is None
            for part in self.parts
        )

    @property
    def tensors(self) -> list[str]:
        """The tensors that stand for the parts in the graph."""
        return [p.game.tensor if isinstance(p, TreePart) else p.matrix for p in self.parts]

    def regrouped(self, columns: Array) -> list[TreePart | LinearPart]:
        """Give the parts with each origin replaced by its entry of ``columns``."""
        parts: list[TreePart | LinearPart] = []
        for part in self.parts:
            if isinstance(part, LinearPart):
                parts.append(part._replace(columns=columns[part.columns]))
                continue
            game = part.game._replace(
                columns=np.append(columns, -1)[part.game.columns],
                shared=tuple(tuple(columns[list(each)].tolist()) for each in part.game.shared),
            )
            parts.append(part._replace(game=game))
        return parts
