"""Follow the values in a row of a model input, through the nodes that only move them."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node

_MOST_COLUMNS = 2**20


class Read(NamedTuple):
    """Some values of the input arrive in ``tensor``, which ``node`` reads."""

    node: Node | None
    """The reading node, or None if the tensor is an output of the graph."""
    tensor: str
    places: Array
    """The places of those values in a row of the input."""
    positions: Array | None
    """The positions of the same values in a row of the tensor, if they are known."""


class Readers:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._graph = analysis, analysis.graph
        self._offsets = functools.cache(self._concat_offsets)

    def of(self, name: str, width: int | None) -> Iterator[Read]:
        """The nodes that compute with the input. Without a width, a whole row has the place 0."""
        places = np.arange(width or 1)
        pending, seen = [(name, places, places if width else None)], set[tuple[str, bytes]]()
        while pending:
            tensor, places, positions = pending.pop()
            if tensor in self._graph.outputs:
                yield Read(None, tensor, places, positions)
            for node in self._graph.consumers.get(tensor, ()):
                if (moved := self._moved(node, tensor, places, positions)) is None:
                    yield Read(node, tensor, places, positions)
                    continue
                key = node.outputs[0], b"".join(a.tobytes() for a in moved if a is not None)
                if len(moved[0]) and key not in seen:
                    seen.add(key)
                    pending.append((node.outputs[0], *moved))

    def constant(self, name: str) -> Array:
        """The values of an initializer that could have one for each column, or else none."""
        given = self._graph.initializers.get(name)
        if given is None or math.prod(given.dims) > _MOST_COLUMNS:
            return np.empty(0)
        return self._graph.model.read(given).ravel()

    def _moved(
        self, node: Node, tensor: str, places: Array, positions: Array | None
    ) -> tuple[Array, Array | None] | None:
        """The places and positions in the node's result, or None if it does more than move."""
        if node.traits.passes_values_on and node.input(0) == tensor:
            return places, positions
        along_row = node.op == "ArrayFeatureExtractor" or node.attribute("axis") in (1, -1)
        if node.op == "Concat":
            offset = self._offsets(node).get(tensor) if along_row else None
            return places, None if offset is None or positions is None else positions + offset
        if node.op not in ("ArrayFeatureExtractor", "Gather") or node.input(0) != tensor:
            return None
        indices = self.constant(node.input(1))
        if not indices.size or positions is None or not along_row or (indices < 0).any():
            return places, None
        if node.op == "Gather" and len(self._row_shape(tensor)) > 1:
            return places, None
        found = np.minimum(np.searchsorted(positions, indices), len(positions) - 1)
        picked = positions[found] == indices
        return places[found[picked]], np.flatnonzero(picked)

    def _concat_offsets(self, node: Node) -> dict[str, int]:
        """Where each input starts in a row of the result, as far as that is known."""
        shapes = itertools.takewhile(
            lambda shape: len(shape) == 1 and all(shape), map(self._row_shape, node.inputs)
        )
        starts = itertools.accumulate(map(math.prod, shapes), initial=0)
        is_unique = len(node.reads) == len(node.inputs)
        return dict(zip(node.inputs, starts, strict=False)) if is_unique else {}

    def _row_shape(self, tensor: str) -> list[int]:
        """The shape of one row, with 0 for an unknown size."""
        kind = self._analysis.types.get(tensor)
        return [axis.dim_value for axis in kind.tensor_type.shape.dim[1:]] if kind else []
