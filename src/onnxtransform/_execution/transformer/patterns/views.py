"""A tensor of the graph as a view of a native matrix: reshaped, transposed, sliced or repeated.

Sizes come in pairs, for two batches that differ in their rows and their tokens. So an axis is never
taken for another that happens to be as long.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from onnxtransform._execution.transformer.matrices import ColumnRange, Matrix
from onnxtransform._execution.transformer.reasons import require

Size: TypeAlias = tuple[int, int]
ROWS, TOKENS = -1, -2


class Factor(NamedTuple):
    """One factor of an axis. Only the rows and the tokens may have size 1."""

    size: Size
    stride: int
    """The stride in columns, which is 0 for a repetition, or else ROWS or TOKENS."""


Axis: TypeAlias = tuple[Factor, ...]


def columns(size: int, stride: int = 1) -> Axis:
    return (Factor((size, size), stride),) if size > 1 else ()


def size_of(axis: Iterable[Factor]) -> Size:
    sizes = [factor.size for factor in axis]
    return math.prod(a for a, _ in sizes), math.prod(b for _, b in sizes)


def _merged(factors: Iterable[Factor]) -> Axis:
    found: list[Factor] = []
    for factor in factors:
        if found and factor.stride >= 0 and found[-1].stride == factor.stride * factor.size[0]:
            factor = Factor(size_of([found.pop(), factor]), factor.stride)
        found.append(factor)
    return tuple(found)


class View(NamedTuple):
    matrix: Matrix
    first: int
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(size_of, self.axes))

    @property
    def _factors(self) -> Axis:
        return _merged(factor for axis in self.axes for factor in axis)

    @property
    def part(self) -> ColumnRange:
        """The columns that it shows, if it shows each of them once and they are neighbours."""
        own = sorted((f for f in self._factors if f.stride >= 0), key=lambda f: -f.stride)
        width = size_of(own)[0]
        require(_merged(own) == columns(width), "it reads columns that are no neighbours")
        return ColumnRange(self.matrix, self.first, width)

    @property
    def is_plain(self) -> bool:
        """Whether its elements are in the order of the matrix."""
        strides = [factor.stride for factor in self._factors]
        return strides in ([*self._row_strides, 1], self._row_strides)

    @property
    def _row_strides(self) -> list[int]:
        return [ROWS, TOKENS][: 1 + self.matrix.per_token]

    @property
    def vectors(self) -> ColumnRange:
        """Give the matrix columns of this view, if its last axis spans all of them."""
        part = self.part
        require(self.axes and self.axes[-1] == columns(part.width), "its last axis is no vector")
        return part

    def of(self, matrix: Matrix) -> "View":
        """The same view of a matrix that was computed from ``part``, element by element."""
        return View(matrix, 0, self.axes)

    def with_width(self, matrix: Matrix) -> "View":
        return View(matrix, 0, (*self.axes[:-1], columns(matrix.width)))

    def axis_of(self, stride: int) -> int:
        """The axis that runs over the rows or the tokens, and over nothing else."""
        found = [i for i, axis in enumerate(self.axes) if [f.stride for f in axis] == [stride]]
        require(found, "its rows and tokens share an axis")
        return found[0]

    def reshaped(self, shape: Sequence[Size]) -> "View":
        pending, axes = list(self._factors), []
        for size in shape:
            axis: list[Factor] = []
            # A fixed batch of one row takes the first axis.
            while size != (1, 1) or (pending and pending[0].size == (1, 1) and not axis):
                factor = pending.pop(0)
                if factor.stride >= 0 and size[0] == size[1] < factor.size[0]:
                    rest, odd = divmod(factor.size[0], size[0])
                    require(not odd)
                    pending[:0] = columns(rest, factor.stride)
                    factor = Factor(size, factor.stride * rest)
                (a, odd), (b, other) = map(divmod, size, factor.size)
                require(not odd and not other, "it reshapes across the rows or the tokens")
                size = a, b
                axis.append(factor)
            axes.append(tuple(axis))
        require(not pending)
        return self._replace(axes=tuple(axes))

    def transposed(self, order: Sequence[int]) -> "View":
        require(sorted(order) == list(range(len(self.axes))))
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def expanded(self, shape: Sequence[Size]) -> "View":
        axes = list(((),) * (len(shape) - len(self.axes)) + self.axes)
        for place, size in enumerate(shape):
            if size != size_of(axes[place]):
                require(not axes[place] and size[0] == size[1], "it repeats rows or tokens")
                axes[place] = columns(size[0], 0)
        return self._replace(axes=tuple(axes))

    def sliced(self, place: int, start: int, stop: int) -> "View":
        (factor,), axes = self.axes[place], list(self.axes)
        require(
            factor.stride >= 0 and 0 <= start < stop <= factor.size[0], "it cuts rows or tokens"
        )
        axes[place] = columns(stop - start, factor.stride)
        return View(self.matrix, self.first + start * factor.stride, tuple(axes))

    def split_heads(self, heads: int) -> "View":
        """Turn [rows, tokens, width] into [rows, heads, tokens, depth]."""
        rows, tokens, (width, _) = self.shape
        require(heads > 0 and width % heads == 0)
        split = self.reshaped([rows, tokens, (heads, heads), (width // heads,) * 2])
        return split.transposed([0, 2, 1, 3])

    def merge_heads(self) -> "View":
        moved = self.transposed([0, 2, 1, 3])
        return moved.reshaped([*moved.shape[:2], size_of(moved.axes[2] + moved.axes[3])])
