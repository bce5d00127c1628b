"""Token programs and quantized weights, with arguments that are nearly right."""

from pathlib import Path
from random import Random

import numpy as np

from fuzz.native import REFUSALS, Arguments
from onnxtransform import _native
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import (
    Activation,
    ColumnRange,
    Matrix,
    MatrixKind,
    Relative,
)

_LEVELS = 4


class Rarely(Arguments):
    """A program has dozens of numbers, and most programs should get as far as running."""

    def size(self) -> int:
        return super().size() or 1

    def number(self, right: int) -> int:
        return super().number(right) if self.random.random() < 0.15 else right


class Weight:
    """Stands in for a linear, and makes its kernel at once."""

    def __init__(self, a: Arguments, depth: int) -> None:
        self.columns, self.block = a.pick([a.size()] * 20 + [4100]), a.pick([0, 16, 32, 256])
        self.integer = not self.block or a.pick([True, False])
        down_rows = not self.integer and a.pick([True, False])
        make = self._row_blocks if down_rows else self._blocks if self.block else self._bytes
        self.kernel = make(a, depth)
        if a.pick([True, False]):
            self.kernel.hold(a.array(self.kernel.held_bytes // 4), a.pool())

    def _blocks(self, a: Arguments, depth: int) -> object:
        bits, blocks, floats = a.pick([4, 8]), -(-depth // self.block), a.pick([False, False, True])
        kind, size = a.pick([(1, 4), (10, 2)])
        zeros = blocks * size if floats else -(-blocks * bits // 8)
        values, scales, zeros = (
            (_native.File.of_bytes(a.numpy.bytes(3 + self.columns * each)), a.number(3))
            for each in (blocks * self.block * bits // 8, blocks * size, zeros)
        )
        numbers = map(a.number, (depth, self.columns, bits, self.block, kind))
        matrix = _native.BlockMatrix(values, scales, a.maybe(zeros), *numbers, floats)
        return (_native.IntegerMatMul if self.integer else _native.MatMul)(matrix, a.set)

    def _row_blocks(self, a: Arguments, depth: int) -> object:
        bits, first, block = a.pick([4, 8]), a.pick([0, 1, 4]), a.size()
        stride = first + self.columns + a.pick([0, 1])
        shared = -(-depth // block) * stride
        values, scales, zeros = (
            (_native.File.of_bytes(a.numpy.bytes(3 - (-count // 8))), a.number(3))
            for count in (depth * stride * bits, shared * 32, shared * bits)
        )
        numbers = map(a.number, (depth, stride, first, self.columns, block, bits))
        matrix = _native.RowBlocks(values, scales, a.maybe(zeros), *numbers, a.pick([True, False]))
        return _native.MatMul(matrix, a.set)

    def _bytes(self, a: Arguments, depth: int) -> object:
        stride = self.columns + a.pick([0, 5])
        numbers = map(a.number, (3, depth, self.columns, a.pick([2, 3])))
        scales, zeros = (a.array(self.columns) for _ in range(2))
        file = a.file(3 + depth * stride)
        return _native.IntegerMatMul(file, *numbers, scales, zeros, a.number(stride), a.set)


def entry(a: Arguments, width: int, level: int = 1) -> ColumnRange:
    first = a.pick([0, 0, 3])
    return ColumnRange(Matrix(MatrixKind.ENTRY, (), first + width, level), first, width)


def _linear(a: Arguments, x: ColumnRange) -> Matrix:
    weight, level = Weight(a, x.width), x.matrix.level
    if weight.integer and weight.block:
        width = -(-x.width // weight.block) * (weight.block // 4 + 2)
        x = Matrix(MatrixKind.QUANTIZE_BLOCKS, (x,), width, level, (weight.block,)).whole
    elif weight.integer:
        given = a.pick([(), (entry(a, 2, level),)])
        dynamic = a.pick([MatrixKind.QUANTIZE_SEQUENCES, MatrixKind.QUANTIZE_TOKENS])
        kind = MatrixKind.QUANTIZE_GIVEN if given else dynamic
        x = Matrix(kind, (x, *given), -(-x.width // 4) + 3, level).whole
    options = {"bias": a.maybe(a.array(weight.columns)), "linear": weight}
    return Matrix(
        MatrixKind.LINEAR, (x,), weight.columns, level, (a.pick([*Activation]),), **options
    )


def _attention(a: Arguments, x: ColumnRange, heads: int) -> Matrix:
    level, groups, wide = x.matrix.level, a.pick([1, heads]), a.size()
    keys = a.pick([level or 1, *range(1, _LEVELS)])
    terms = [Relative(a.pick([True, False]), "rows") for _ in range(a.pick([0, 0, 1, 2]))]
    tables = (entry(a, x.width, a.pick(range(_LEVELS))) for _ in terms)
    inputs = x, entry(a, x.width // heads * groups, keys), entry(a, wide * groups, keys), *tables
    sizes = heads, groups, a.pick([0, 0, 0, 1, 4, 2**31 - 1]), a.pick([0, 1, 2])
    names = {"array": a.pick(["", "mask"]), "position": "" if level else "position"}
    shape, scale = (wide * heads, level, sizes), a.pick([1, np.nan])
    return Matrix(MatrixKind.ATTEND, inputs, *shape, scale, relatives=tuple(terms), **names)


def _masks(a: Arguments, layout: Layout, name: str, lengths: list[list[int]]) -> list[object]:
    """Each fits one of the attentions that read it."""
    attention = a.pick([each for each in layout.attentions if name in each.masks])
    queries, keys = (lengths[part.matrix.level] for part in attention.inputs[:2])
    heads = 1 if name == "rows" else a.pick([1, attention.sizes[0]])
    sizes = (a.pick([pair, (max(pair),) * 2]) for pair in zip(queries, keys, strict=True))
    return [a.array(1, heads, a.pick([1, q]), k, strided=True) for q, k in sizes]


def _next(a: Arguments, x: ColumnRange) -> Matrix:
    width, level = x.width, x.matrix.level
    part = a.pick([n for n in (1, 2, 3, 5, 16, width) if width % n == 0])
    kind = a.pick([*MatrixKind][1:] + [MatrixKind.ATTEND] * 2)
    if kind == MatrixKind.ATTEND:
        return _attention(a, x, part)
    if kind == MatrixKind.UNFOLD:
        sizes = a.pick([1, 3]), a.pick([1, 2, 50]), a.pick([0, 1, 9])
        return Matrix(kind, (x,), width * sizes[0], a.pick(range(_LEVELS)), sizes)
    if MatrixKind.ATTEND < kind < MatrixKind.UNFOLD:
        if kind == MatrixKind.GATHER:
            return Matrix(kind, (x,), width, 0, position="position")
        return Matrix(kind, (x, entry(a, 1, level)), width, 0)
    tables = [entry(a, max(part - part % 2 - a.pick([0, 2]), 2), level)] * 2
    forms = {
        MatrixKind.AFFINE: ([], (), width),
        MatrixKind.ADD: ([entry(a, width, level)], (), 0),
        MatrixKind.MULTIPLY: ([x], (), 0),
        MatrixKind.ACTIVATE: ([], (a.pick([*Activation]),), 0),
        MatrixKind.NORMALIZE: ([], (part, a.pick([0, 1])), part),
        MatrixKind.ROTATE: (tables, (part, a.pick([0, 1])), 0),
        MatrixKind.LOG_SUM_EXP: ([entry(a, 1, level)], (a.pick([0, 1]),), 0),
    }
    if kind not in forms:
        return _linear(a, x)
    others, sizes, vector = forms[kind]
    gain, bias = (a.maybe(a.array(vector)) if vector else None for _ in range(2))
    width = 2 if kind == MatrixKind.LOG_SUM_EXP else width
    return Matrix(kind, (x, *others), width, level, sizes, 1e-5, gain, bias)


def changed(a: Arguments, value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value)(changed(a, each) for each in value)
    return a.number(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _run(a: Arguments) -> None:
    a.set, x = a.kernels(), entry(a, a.size(), a.pick([0, 1, 1, 2]))
    for _ in range(a.pick([1, 1, 2, 4])):
        x = _next(a, x).whole
    layout = Layout([x.matrix])
    weights = [each.kernel for each in layout.linears]
    program = _native.TokenProgram(
        changed(a, layout.instructions()), weights, changed(a, layout.floats), a.set
    )
    rows = range(a.pick([0, 1, 1, 3]))
    lengths = [[1 for _ in rows]]
    lengths += ([a.size() * (a.random.random() > 0.05) for _ in rows] for _ in layout.floats[1:])
    starts = [np.array(changed(a, np.cumsum([0, *each]).tolist()), np.int64) for each in lengths]
    positions = np.array([a.number(a.random.randrange(max(n, 1))) for n in lengths[-1]], np.int64)
    masks = [_masks(a, layout, name, lengths) for name in layout.masks]
    arena = a.array(sum(n * sum(each) for n, each in zip(layout.floats, lengths, strict=True)))
    program.run(arena, starts, [positions], masks, a.pool(), a.pick([True, False]))


def tokens(random: Random, folder: Path) -> bool:
    try:
        _run(Rarely(random, folder))
    except REFUSALS:
        return False
    return True
