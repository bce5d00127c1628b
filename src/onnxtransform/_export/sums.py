"""What converters note of their trees and weights, from which the record of contributions is made.

Only a predictor notes its nodes. Those of a transformer, and trees that search a table, are
therefore never taken for the model.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import onnx

from onnxtransform._core.types import Array
from onnxtransform._model.additive import MARGIN, Product, Trees
from onnxtransform._model.trees.writer import Written

Player = tuple[int, ...]
"""The places among a step's features that share a player's value. Most players have one."""
Reading = Literal["plain", "centred", "zero-filled", "changed"]
"""How a matrix holds a step's features: as they are, less their training means, with 0 for NaN,
or otherwise."""


@dataclass(frozen=True, eq=False)
class NotedTrees:
    step: Any
    written: Written
    players: list[Player]
    """The player of each column of the matrix that the node reads."""


class Multiplied(NamedTuple):
    """The tensors of a product of features and weights."""

    sums: str
    matrix: str
    weights: str
    kept: Array
    """The places of the features that are the matrix's first columns."""
    gathered: list[list[int]]
    """Groups of one-hot features. The share of each follows, in a column for each target."""


@dataclass(frozen=True, eq=False)
class NotedProduct:
    step: Any
    multiplied: Multiplied
    weights: Array
    """It has a row for each of the step's features."""
    reading: Reading


@dataclass(frozen=True, eq=False)
class NotedPart:
    """A part of the model inside one of our own steps, whose record is already made."""

    step: Any
    part: Trees | Product
    columns: list[int | str]
    """For each column of that record, its place among the step's features or its own name."""


Noted: TypeAlias = NotedTrees | NotedProduct | NotedPart
Sum: TypeAlias = dict[tuple[Noted, int] | None, float]
"""The factor of each model's target. None has the constant."""


class Scores(NamedTuple):
    """What the rows of contributions sum to."""

    sums: list[Sum]
    sums_to: str = MARGIN
    classes: tuple[int, ...] | None = None


class Block(NamedTuple):
    """Some columns of a matrix whose product was split, so that sparse ones stay sparse."""

    width: int
    tensor: str
    weights: str | None
    """None if the tensor is already the product."""


@dataclass
class Sums:
    known: dict[str, list[Sum]] = field(default_factory=dict)
    """The columns of the tensors that models give."""
    links: dict[Hashable, Scores] = field(default_factory=dict)
    """What is explained in place of a result that is a function of it."""
    paths: list[tuple[str, ...]] = field(default_factory=list)
    """The steps that have noted a model."""
    ready: dict[tuple[str, ...], Literal["ours", "skl2onnx"]] = field(default_factory=dict)
    """The steps whose graphs came ready, and which may be sums although they noted nothing."""
    blocks: dict[str, list[Block]] = field(default_factory=dict)
    """The products that were split in the model that was made last, by their tensors."""
    producers: dict[str, int] = field(default_factory=dict)
    """The position of the node whose last output a tensor is, as far as the graph is indexed."""
    constants: dict[str, onnx.TensorProto] = field(default_factory=dict)

    def note(self, tensor: str, model: Noted, targets: int) -> None:
        self.known[tensor] = [{(model, target): 1.0} for target in range(targets)]
        self.paths.append(model.step.path)

    def index(self, graph: onnx.GraphProto) -> None:
        """Take in the nodes and constants that were appended since the last call."""
        for place in range(len(self.producers), len(graph.node)):
            self.producers[graph.node[place].output[-1] or f"\0{place}"] = place
        self.constants.update((t.name, t) for t in graph.initializer[len(self.constants) :])
