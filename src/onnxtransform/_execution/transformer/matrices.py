"""What a native program computes: matrices with a row for each token, or for each sequence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.linears import Blocks, Linear


class MatrixKind(IntEnum):
    """The instructions of native/tokens/program.h, which says what each reads."""

    ENTRY = -1
    """NumPy computes it."""
    AFFINE = 0
    ADD = 1
    MULTIPLY = 2
    ACTIVATE = 3
    NORMALIZE = 4
    ROTATE = 5
    QUANTIZE_BLOCKS = 6
    QUANTIZE_GIVEN = 7
    LOG_SUM_EXP = 8
    QUANTIZE_SEQUENCES = 9
    LINEAR = 10
    ATTEND = 11
    GATHER = 12
    """The row at one position of each sequence."""
    MEAN = 13
    LARGEST = 14
    UNFOLD = 15
    QUANTIZE_TOKENS = 16
    SELECT = 17
    STORE = 18
    RECALL = 19

    @property
    def is_rowwise(self) -> bool:
        own_scales = self == MatrixKind.QUANTIZE_TOKENS
        return own_scales or MatrixKind.ENTRY < self < MatrixKind.QUANTIZE_SEQUENCES


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    GELU = 2
    TANH_GELU = 3
    SILU = 4
    SIGMOID = 5
    TANH = 6
    QUICK_GELU = 7


class Heads(NamedTuple):
    """The sizes of an attention."""

    queries: int
    keys: int
    window: int = 0
    """The number of keys that a causal query sees, up to its own, or 0 if it is not causal."""
    zero_for: int = 0
    """This is 1 if a fully masked query gives zeros, and 2 if one with a NaN score does too."""


class Relative(NamedTuple):
    """A term of an attention's scores that multiplies its queries, or its keys, with a table."""

    of_keys: bool
    rows: str
    """The name of a mask that holds the table's row for each pair of tokens."""


CAUSAL = 2**31 - 1
"""The window that holds all earlier keys."""


@dataclass(frozen=True, eq=False)
class Matrix:
    kind: MatrixKind
    inputs: tuple["ColumnRange", ...]
    width: int
    level: int
    """0 for a row for each sequence. Each further level is a run of tokens."""
    sizes: tuple[int, ...] = ()
    number: float = 0.0
    gain: Array | None = None
    bias: Array | None = None
    linear: Linear | None = None
    array: str = ""
    """The name of an entry's values, or of an attention's mask."""
    position: str = ""
    """The name of the array that holds a gather position for each sequence."""

    relatives: tuple[Relative, ...] = ()
    """An attention's relative terms, whose tables are its inputs after the values."""

    @property
    def per_token(self) -> bool:
        return self.level > 0

    @property
    def masks(self) -> list[str]:
        """The names of the arrays that an attention reads for each pair of tokens."""
        return [*filter(None, [self.array]), *(each.rows for each in self.relatives)]

    @property
    def whole(self) -> "ColumnRange":
        return ColumnRange(self, 0, self.width)

    def reading(self, *inputs: "ColumnRange") -> "Matrix":
        return replace(self, inputs=inputs)


class ColumnRange(NamedTuple):
    """Neighbouring columns of a matrix."""

    matrix: Matrix
    first: int
    width: int

    @property
    def is_whole(self) -> bool:
        return self.width == self.matrix.width


def in_order(results: Iterable[Matrix]) -> list[Matrix]:
    """List the results and all their inputs, each just before it is first needed."""
    found: dict[Matrix, None] = {}
    pending = [(each, False) for each in reversed(list(results))]
    while pending:
        matrix, is_ready = pending.pop()
        if is_ready:
            found[matrix] = None
        elif matrix not in found:
            pending += [(matrix, True), *((part.matrix, False) for part in reversed(matrix.inputs))]
    return list(found)


def on_levels(results: Sequence[Matrix], levels: Mapping[int, int]) -> list[Matrix]:
    """The same results, with each matrix on the level that ``levels`` gives for its own."""
    new: dict[Matrix, Matrix] = {}
    for matrix in in_order(results):
        inputs = tuple(part._replace(matrix=new[part.matrix]) for part in matrix.inputs)
        new[matrix] = replace(matrix, inputs=inputs, level=levels[matrix.level])
    return [new[each] for each in results]


def quantized_for(linear: Linear, x: ColumnRange, given: ColumnRange | None = None) -> Matrix:
    """The activations as an integer weight takes them. ``given`` has a scale and a zero point."""
    level = x.matrix.level
    if isinstance(linear, Blocks):
        width = -(-x.width // linear.block) * (linear.block // 4 + 2)
        return Matrix(MatrixKind.QUANTIZE_BLOCKS, (x,), width, level, (linear.block,))
    kind, inputs = (
        (MatrixKind.QUANTIZE_GIVEN, (x, given)) if given else (MatrixKind.QUANTIZE_SEQUENCES, (x,))
    )
    return Matrix(kind, inputs, -(-x.width // 4) + 3, level)


def linear_matrix(linear: Linear, x: ColumnRange) -> Matrix:
    sizes = (Activation.NONE,)
    return Matrix(MatrixKind.LINEAR, (x,), linear.columns, x.matrix.level, sizes, linear=linear)
