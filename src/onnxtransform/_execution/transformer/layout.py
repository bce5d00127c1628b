"""Give each matrix its place in the arena, and write the instructions for the native program."""

import itertools
from collections.abc import Sequence
from typing import Any

from onnxtransform._execution.transformer.matrices import ColumnRange, Matrix, MatrixKind, in_order

_ALIGNMENT = 16  # floats, which make a cache line
_POOLINGS = (MatrixKind.GATHER, MatrixKind.MEAN, MatrixKind.LARGEST)
_IN_PLACE = (
    MatrixKind.AFFINE,
    MatrixKind.ADD,
    MatrixKind.MULTIPLY,
    MatrixKind.ACTIVATE,
    MatrixKind.NORMALIZE,
    MatrixKind.ROTATE,
)


def _aligned(floats: int) -> int:
    return -(-floats // _ALIGNMENT) * _ALIGNMENT


class Layout:
    """Places and sizes count the floats for one row of a matrix."""

    def __init__(self, results: Sequence[Matrix]) -> None:
        every = in_order(results)
        self.entries = [each for each in every if each.kind == MatrixKind.ENTRY]
        self.computed = [each for each in every if each.kind != MatrixKind.ENTRY]
        self.linears = list(dict.fromkeys(each.linear for each in self.computed if each.linear))
        self.masks = list(dict.fromkeys(name for each in self.computed for name in each.masks))
        self.positions = list(
            dict.fromkeys(each.position for each in self.computed if each.position)
        )
        self.attentions = [each for each in self.computed if each.kind == MatrixKind.ATTEND]
        self.poolings = [each for each in self.computed if each.kind in _POOLINGS]
        self._joins = [
            a.kind.is_rowwise and b.kind.is_rowwise and a.level == b.level
            for a, b in itertools.pairwise(self.computed)
        ] + [False]
        self.places: dict[Matrix, int] = {}
        self.floats = [0] * (1 + max((each.level for each in every), default=0))
        """The floats for each row of each level."""
        self._place_all(results)

    def _place_all(self, results: Sequence[Matrix]) -> None:
        last = {part.matrix: i for i, each in enumerate(self.computed) for part in each.inputs}
        last.update(dict.fromkeys(results, len(self.computed)))
        alive: list[Matrix] = []
        for entry in self.entries:
            self._place(entry, alive)
        for index, matrix in enumerate(self.computed):
            # Attention reads a query before it writes over it.
            overwrites = matrix.kind in (*_IN_PLACE, MatrixKind.ATTEND)
            candidates = matrix.inputs[: 1 + (matrix.kind in (MatrixKind.ADD, MatrixKind.MULTIPLY))]
            reusable = [
                part.matrix
                for part in candidates
                if overwrites
                and part.width == part.matrix.width == matrix.width
                and last[part.matrix] == index
                and sum(other.matrix is part.matrix for other in matrix.inputs) == 1
            ]
            if reusable:
                self.places[matrix] = self.places[reusable[0]]
                alive[alive.index(reusable[0])] = matrix
            else:
                self._place(matrix, alive)
            # Joined instructions take turns on the same rows, so all their matrices exist at once.
            if not self._joins[index]:
                alive = [each for each in alive if last[each] > index]

    def _place(self, matrix: Matrix, alive: list[Matrix]) -> None:
        """Put a matrix in the first gap that is wide enough."""
        place, level = 0, matrix.level
        for start, width in sorted((self.places[m], m.width) for m in alive if m.level == level):
            if place + matrix.width <= start:
                break
            place = _aligned(start + width)
        self.places[matrix] = place
        self.floats[level] = max(self.floats[level], _aligned(place + matrix.width))
        alive.append(matrix)

    def instructions(self) -> list[Any]:
        linears = {linear: number for number, linear in enumerate(self.linears)}

        def operand(part: ColumnRange) -> tuple[int, int, int, int, int]:
            matrix = part.matrix
            return matrix.level, self.places[matrix], matrix.width, part.first, part.width

        def sizes(matrix: Matrix) -> tuple[int, ...]:
            position = self.positions.index(matrix.position) if matrix.position else -1
            if matrix.linear:
                return linears[matrix.linear], *matrix.sizes
            if matrix.kind == MatrixKind.ATTEND:
                mask = self.masks.index(matrix.array) if matrix.array else -1
                terms = [n for of, rows in matrix.relatives for n in (of, self.masks.index(rows))]
                return *matrix.sizes[:2], mask + 1, position + 1, *matrix.sizes[2:], *terms
            return (position,) if matrix.position else matrix.sizes

        return [
            (
                m.kind,
                [*map(operand, m.inputs)],
                operand(m.whole),
                sizes(m),
                m.number,
                m.gain,
                m.bias,
                joins,
            )
            for m, joins in zip(self.computed, self._joins, strict=False)
        ]
