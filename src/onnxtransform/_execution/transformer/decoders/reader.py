"""Read a decoder whose caches are not empty."""

import functools
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.decoders import probes
from onnxtransform._execution.transformer.matrices import Matrix, MatrixKind
from onnxtransform._execution.transformer.patterns.levels import Start
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import ROWS, TOKENS, Size, View, columns
from onnxtransform._execution.transformer.reasons import require
from onnxtransform._graph.decoder_signature import Part

NEW_SIZES, PAST_SIZES, ALL_SIZES, SOURCE_SIZES = "\0new", "\0past", "\0all", "\0source"
"""The arrays with one row and a number of tokens. Formulas take them as inputs."""


class DecoderReader(LayerReader):
    """The past and the new tokens together are a level of their own, as are the encoder's states.

    A cache with its new keys or values is an entry on that level, whose input is the new ones.
    Its formulas are for a single row.
    """

    def __init__(self, given: probes.GivenProbes, part: Part, source: Size) -> None:
        super().__init__(given)
        self.part = part
        self._own = {name for cache, name in part.past.items() if not cache.cross}
        self.has_past = bool(self._own)
        past = probes.PAST if self._own else (0, 0)
        every = past[0] + probes.NEW[0], past[1] + probes.NEW[1]
        self._lengths = {past: PAST_SIZES, every: ALL_SIZES, probes.NEW: NEW_SIZES}
        self._lengths[source] = SOURCE_SIZES
        self.all_level = self.levels.add(Start(every, ALL_SIZES, ("", 0)))
        self.source_level = self.levels.add(Start(source, SOURCE_SIZES, ("", 0)))
        self.joined: dict[Matrix, View] = {}
        """Each cache with its new keys or values, as [rows, heads, tokens, depth]."""
        self._by_operators: set[Matrix] = set()
        self.from_ids = {part.inputs["ids"]}
        """The tensors that the values of the ids reach."""
        for node in self.graph.nodes:
            if not node.traits.reads_only_shape and not self.from_ids.isdisjoint(node.reads):
                self.from_ids.update(node.writes)
        crossing = [name for name in part.past.values() if name not in self._own]
        for name in filter(None, [part.inputs.get("states"), *crossing]):
            self._start_at_source(name)

    def _start_at_source(self, tensor: str) -> None:
        require(self.probes.element_type(tensor) == TensorProto.FLOAT, "it is not float32")
        shape = [size for size, _ in self.probes.shape(tensor)]
        heads = shape[1] if len(shape) == 4 else 1
        view = self.plain(self.entry(tensor, heads * shape[-1], self.source_level))
        self.views[tensor] = view.split_heads(heads) if len(shape) == 4 else view
        self.derived.add(tensor)
        self.arrays.from_native.add(tensor)

    def is_past(self, tensor: str) -> bool:
        return self.source(tensor) in self._own

    def is_whole_length(self, size: Size) -> bool:
        """Whether an axis grows with the sequence, however few of its tokens are new."""
        wanted = (PAST_SIZES, ALL_SIZES) if self.has_past else (NEW_SIZES,)
        return self._lengths.get(size) in wanted

    def with_past(self, view: View, past: str, present: str, by_operator: bool = False) -> View:
        if not self.is_past(past):
            return super().with_past(view, past, present)
        require(self.sizes(view) == NEW_SIZES, "it adds other tokens than the new ones to a cache")
        require(self.probes.element_type(past) == TensorProto.FLOAT, "its cache is not float32")
        part = in_heads(view).part
        matrix = Matrix(
            MatrixKind.ENTRY, (part,), part.width, self.all_level, array=self.source(past)
        )
        joined = self.plain(matrix).split_heads(view.shape[1][0])
        self.joined[matrix] = self.views[present] = joined
        if by_operator:
            self._by_operators.add(matrix)
        return joined

    def is_self_attention(self, query: View, key: View) -> bool:
        return key.matrix in self._by_operators or super().is_self_attention(query, key)

    def sizes(self, view: View) -> str:
        level = view.matrix.level
        name = self._lengths.get(self.levels.starts[level].tokens) if level else None
        require(name, "its tokens are neither the new ones nor those of a cache")
        return name or ""

    def has_known_shape(self, tensor: str) -> bool:
        return self._shape_array(tensor, slice(None)) is not None

    def _source(self, tensor: str) -> str | None:
        """A shape is computed from the lengths, so that no mask needs the ids or a cache."""
        node = self.graph.producers.get(tensor)
        if tensor not in self.derived and (same := self.source(tensor)) != tensor:
            return self.arrays.of(same)
        if not node or node.op != "Shape":
            return super()._source(tensor)
        of, axes = node.inputs[0], slice(node.attribute("start"), node.attribute("end"))
        is_large = of in self.derived or of in self.from_ids or self.is_past(of)
        return self._shape_array(of, axes) if is_large else None

    def _shape_array(self, tensor: str, axes: slice) -> str | None:
        shape = self.probes.known_shape(tensor)
        found = [self._multiple(size) for size in (shape or ())[axes]]
        if shape is None or None in found:
            return None
        numbers = tuple(each[0] for each in found if each)
        lengths = (each[1] for each in found if each)
        return self.arrays.formula(
            functools.partial(_shape, numbers), *lengths, key=(_shape, numbers)
        )

    def _multiple(self, size: Size) -> tuple[int, str] | None:
        """Give a size of a single row as a number, times one of the lengths or none."""
        for (a, b), name in [((1, 1), ""), *self._lengths.items()]:
            for r, s in (self.probes.rows, (1, 1)) if a else ():
                number = size[0] // (r * a)
                if size == (number * r * a, number * s * b):
                    return number, name
        return None


def in_heads(view: View) -> View:
    """Check that a view is [rows, heads, tokens, depth], with each token's heads side by side."""
    require(len(view.axes) == 4 and (view.axis_of(ROWS), view.axis_of(TOKENS)) == (0, 2))
    (heads, _), (depth, _) = view.shape[1::2]
    fits = view.axes[1::2] == (columns(heads, depth), columns(depth))
    require(fits, "the heads of its cache are interleaved")
    return view


def _shape(numbers: tuple[int, ...], *sizes: Any) -> Array:
    pairs = zip(numbers, sizes, strict=True)
    return np.array([number * (each[1] if each else 1) for number, each in pairs], np.int64)
