"""Call the native entry points with arguments that are nearly right.

A call must return or raise. The sanitizers find the rest, since each array has an allocation of its own.
"""

from pathlib import Path
from random import Random

import numpy as np

from fuzz.mutations import EDGES
from onnxtransform import _native

REFUSALS = (ValueError, TypeError, IndexError, OverflowError, MemoryError)
DTYPES = "?bBhHiIqQfd"


class Arguments:
    def __init__(self, random: Random, folder: Path) -> None:
        self.random, self.folder, self.pick = random, folder, random.choice
        self.numpy = np.random.default_rng(random.getrandbits(32))

    def size(self) -> int:
        return self.pick([0, 1, 1, 2, 3, 5, 8, 15, 16, 17, 33, 64, 65, 130])

    def number(self, right: int) -> int:
        if self.random.random() < 0.95:
            return right
        return self.pick([right + 1, right - 1, 2**64 - 1, 2**63, *EDGES])

    def array(self, *shape: int, dtype: str = "f", strided: bool = False) -> np.ndarray:
        """Of any bits, so with NaN, infinities and extremes."""
        sizes = [size if self.random.random() < 0.98 else self.size() for size in shape]
        count = int(np.prod(sizes))
        if count > 2**20:
            raise MemoryError
        values = np.frombuffer(self.numpy.bytes(count * np.dtype(dtype).itemsize), dtype)
        if dtype == "?" or self.random.random() < 0.5:
            values = self.numpy.integers(0, 3, count).astype(dtype)
        values = values.reshape(sizes).copy()
        if dtype == "f" and self.random.random() < 0.05:
            values.view(np.int32)[...] = 2**31 - 1  # the NaN whose bits are the largest integer
        if strided and self.random.random() < 0.2:
            turned = values.swapaxes(-1, 0 - min(values.ndim, 2))
            broadcast = np.broadcast_to(values[..., :1], values.shape) if count else values
            return self.pick(
                [values[::-1], turned.copy().swapaxes(-1, 0 - min(values.ndim, 2)), broadcast]
            )
        return values

    def maybe(self, value: object) -> object:
        return self.pick([value, None])

    def file(self, size: int) -> _native.File:
        data = self.numpy.bytes(max(size - (self.random.random() < 0.05), 0))
        if self.random.random() < 0.7:
            return _native.File.of_bytes(data)
        (path := self.folder / "weights").write_bytes(data)
        return _native.File.open(bytes(path), self.pick([True, False]))

    def pool(self) -> _native.ThreadPool:
        return _native.ThreadPool(self.pick([0, 1, 1, 1, 3]))

    def kernels(self) -> str:
        return self.pick(_native.kernel_sets())


def matmul(a: Arguments) -> None:
    rows, columns = a.pick([(a.size(), a.size())] * 20 + [(4100, 3), (3, 4100), (270, 4100)])
    element, itemsize = a.pick([(1, 4), (10, 2), (16, 2), (2, 1), (3, 1)])
    offset, axis, transposed = a.size(), a.pick([0, 1]), a.pick([True, False])
    scales = [a.array((rows, columns)[axis]) for _ in range(2)] if itemsize == 1 else [None, None]
    file = a.file(offset + rows * columns * itemsize)
    numbers = map(a.number, (offset, rows, columns, element))
    weight = _native.MatMul(file, *numbers, transposed, *scales, a.number(axis), a.kernels())
    depth, width = (columns, rows) if transposed else (rows, columns)
    if a.pick([True, False]):
        weight.hold(a.array(weight.held_bytes // 4), a.pool())
    counts = [a.size() for _ in range(a.pick([0, 1, 1, 3]))]
    lefts, outs = ([a.array(count, size) for count in counts] for size in (depth, width))
    weight.multiply(
        lefts,
        outs,
        a.maybe(a.array(width)),
        a.pool(),
        a.pick(["", "Relu", "Gelu"]),
        a.pick([True, False]),
    )


def _bytes(a: Arguments, depth: int, columns: int, float_rows: bool) -> tuple[object, int]:
    transposed, offset = a.pick([True, False]), a.size()
    rows, width = (columns, depth) if transposed else (depth, columns)
    stride, zeros = width + a.pick([0, 5]), a.numpy.integers(-128, 256, columns).astype("f")
    weight = _native.IntegerMatMul(
        a.file(offset + rows * stride),
        *map(a.number, (offset, rows, width, a.pick([2, 3]))),
        *(a.array(columns), a.pick([*[zeros] * 9, a.array(columns)]), a.number(stride)),
        *(a.kernels(), float_rows, transposed),
    )
    return weight, -(-depth // 4) + 3


def _blocks(a: Arguments, depth: int, columns: int, float_rows: bool) -> tuple[object, int]:
    bits, block, (kind, size) = a.pick([4, 8]), a.pick([16, 32, 32, 256]), a.pick([(1, 4), (10, 2)])
    blocks = -(-depth // block)
    sizes = [
        columns * n for n in (blocks * block * bits // 8, blocks * size, -(-blocks * bits // 8))
    ]
    file = a.file(3 + sum(sizes))
    values, scales, zeros = ((file, a.number(3 + sum(sizes[:i]))) for i in range(3))
    numbers = map(a.number, (depth, columns, bits, block, kind))
    matrix = _native.BlockMatrix(values, scales, a.maybe(zeros), *numbers, False)
    return _native.IntegerMatMul(matrix, a.kernels(), float_rows), blocks * (block // 4 + 2)


def _floats(a: Arguments, depth: int, columns: int, _: bool) -> tuple[object, int]:
    transposed = a.pick([True, False])
    shape = (columns, depth) if transposed else (depth, columns)
    file = a.file(4 * depth * columns)
    return _native.MatMul(file, 0, *shape, 1, transposed, kernels=a.kernels()), depth


def chosen_columns(a: Arguments) -> None:
    depth, columns = a.pick([(a.size(), a.size())] * 8 + [(800, 70), (4104, 33), (8, 4200)])
    float_rows, make = a.pick([True, False]), a.pick([_floats, _bytes, _blocks, _blocks])
    weight, quantized_floats = make(a, depth, columns, float_rows)
    if a.pick([True, False]):
        weight.hold(a.array(weight.held_bytes // 4), a.pool())
    chosen = a.pick([range(columns), [a.number(a.random.randint(0, columns - 1)) for _ in "abc"]])
    rows = a.array(a.size() * a.pick([1, 1, 4]), depth if float_rows else quantized_floats)
    if make is _blocks and not float_rows:
        rows.view(np.int32)[...] &= 2**24 - 1  # the sum of a block's bytes is small
    out, bias = a.array(len(rows), len(chosen)), a.maybe(a.array(columns))
    weight.multiply_chosen(rows, out, np.array(chosen, np.int64), bias, a.pool())


def gather(a: Arguments) -> None:
    rows, width, offset = a.size(), a.size(), a.size()
    indices = np.array(
        [a.number(a.random.randint(-rows, rows)) for _ in range(a.pick([0, 1, 4]))], np.int64
    )
    out = a.array(len(indices), width, dtype="B")
    _native.gather(a.file(offset + rows * width), a.number(offset), a.number(rows), indices, out)


def transpose(a: Arguments) -> None:
    count, rows, columns = a.pick([0, 1, 3]), a.size(), a.size()
    _native.transpose(a.array(count, rows, columns), a.array(count, columns, rows))


def unfold(a: Arguments) -> None:
    images, channels, kernel = a.pick([0, 1, 2]), a.size(), (a.pick([0, 1, 3]), a.pick([1, 2, 5]))
    out = a.array(images, a.pick([0, 1, 4]), a.pick([1, 7]), channels * kernel[0] * kernel[1])
    pairs = [kernel, *([(a.pick([0, 1, 2]), a.pick([0, 1, 3]))] * 3)]
    _native.unfold(
        a.array(images, a.size(), a.pick([0, 1, 6]), channels),
        out,
        *([*map(a.number, pair)] for pair in pairs),
        a.maybe(a.pool()),
    )


def attend(a: Arguments) -> None:
    lead = a.pick([(), (1,), (2, 3), (0,)])
    queries, keys = a.pick([(a.size(), a.size())] * 20 + [(970, 2), (2, 530)])
    depth, width = a.size(), a.size()
    shapes = (queries, depth), (depth, keys), (keys, width), (queries, width), (queries, keys)
    *operands, add = (a.array(*lead, *shape, strided=True) for shape in shapes)
    keep = a.maybe(a.array(*lead, queries, keys, dtype="?", strided=True))
    scale, zero_for = a.pick([1, 0, -1, np.inf, np.nan]), a.pick(["", "masked", "nan"])
    _native.attend(
        *operands, scale, a.pick([add, add, None]), keep, zero_for, a.pool(), a.kernels()
    )


def pack(a: Arguments) -> None:
    target, rows, widths = (
        np.dtype(a.pick(DTYPES)),
        a.size(),
        [a.pick([1, 1, 3, 17]) for _ in range(a.pick([1, 2, 9]))],
    )
    digits, overflow = (
        (a.pick([3, 11, 24, 53]), a.pick([65520.0, 3.4e38, np.inf]))
        if target.kind == "f"
        else (0, np.inf)
    )
    fill = a.pick([b"", bytes(target.itemsize)])
    packer = _native.Packer(
        a.number(sum(widths)),
        target.kind,
        a.number(target.itemsize),
        a.number(digits),
        overflow,
        a.pick([True, False]),
        fill,
    )
    for place, width in enumerate(widths):
        cut, dtype, chunks = a.random.randint(0, rows), a.pick(DTYPES + "e"), []
        for count in (cut, rows - cut):
            bit, values = (
                a.size(),
                a.array(count, *[width] * (width > 1), dtype=dtype, strided=True),
            )
            chunks.append(
                (values, a.maybe(a.array((bit + count + 7) // 8, dtype="B")), a.number(bit))
            )
        packer.add(a.number(sum(widths[:place])), a.number(width), chunks)
    start = a.random.randint(0, rows)
    packer.pack(a.number(start), a.array(rows - start, sum(widths), dtype=target.char))
    matrix = a.array(rows, sum(widths), dtype=a.pick(DTYPES), strided=True)
    packer.pack_matrix(matrix, a.array(rows, sum(widths), dtype=target.char))


def bounds(a: Arguments) -> None:
    rows, columns = a.size(), a.size()
    least, greatest = (a.array(columns, dtype="d").ravel().tolist() for _ in range(2))
    checked = _native.Bounds(least, greatest, [a.pick([True, False])] * columns, a.pick([[], [0]]))
    checked.first_outside(a.array(rows, columns, dtype=a.pick(DTYPES), strided=True))


def scale_columns(a: Arguments) -> None:
    rows, columns = a.size(), a.size()
    _native.scale_columns(
        a.array(rows, columns), a.array(columns), a.array(columns), a.array(rows, columns)
    )


def look_up_dicts(a: Arguments) -> None:
    things = ["a", "a", "b", "\ud800", "", 1, 2**64, 1.5, None, True, b"a", ()]
    cells = [
        {a.pick(things[:6]): a.pick(things) for _ in range(a.pick([0, 1, 3]))} for _ in range(3)
    ]
    _native.look_up_dicts([*cells, *a.pick([[], [], [None]])], {"a": a.number(0), "a=b": 1})
    _native.measure_texts([*cells, *things])


def features(a: Arguments) -> None:
    rows, count, width, dtype = a.size() * a.pick([1, 3]), a.pick([0, 1, 3]), a.size(), a.pick("fd")
    inputs = [a.array(rows, 2, dtype=a.pick(DTYPES), strided=True), a.array(rows, 1, dtype="i")]
    operations = [(a.number(a.pick(range(8))), 2, a.pick([np.nan, -1]), 1) for _ in range(3)]
    choices = [(a.number(0), a.number(1), operations, []), (a.number(1), 0, [], [1, 2, 3])]
    numbers, codes = (
        _native.Features(a.random.choices(choices, k=count)),
        [a.array(rows, dtype="i")],
    )
    if a.pick([True, False]):
        weights, table = a.array(count, width, dtype=dtype), a.array(width, 3, dtype=dtype)
        numbers.weigh(inputs, weights, codes, [table], a.array(width, rows, dtype=dtype))
    else:
        table = a.array(4, dtype="q"), a.array(2, dtype="q"), a.array(2, dtype=dtype)
        numbers.expand(
            inputs, a.array(count, dtype="q"), codes, [table], a.array(rows, width, dtype=dtype)
        )


def dense(a: Arguments) -> None:
    rows, depth, doubles = a.size() * a.pick([1, 1, 9]), a.size(), a.pick([True, False])
    first, second = (max(a.size(), 1) for _ in range(2))
    operations = [(a.pick(range(8)), 2, a.pick([np.nan, -1]), 1) for _ in range(3)]
    numbers = [(0, column, operations[: a.pick([0, 0, 1, 3])], []) for column in range(depth)]
    numbers += [(0, a.number(depth), [], [1, 2, 3])] * a.pick([0, 1])
    categories = [(a.number(depth), a.number(3))] * a.pick([0, 1, 2])
    widths = [first, second, second, first + second, 1]
    registers = [(a.number(n), doubles != (place == 3)) for place, n in enumerate(widths)]
    # Each has its kind, its two registers, its place and its number of operands.
    others = [(1, 0, 1, 0, second * (first + 1)), (2, 1, a.pick([1, 2]), 0, second)]
    others += [(3, 1, 3, first, 0), (4, 1, 2, 0, 0), (5, 1, 4, 0, 0)]
    listed = [(0, 0, 0, 0, first * (1 + len(numbers) + 3 * len(categories))), *others]
    instructions = [
        (*fields, a.pick(range(14)), a.array(count, dtype="d"))
        for *fields, count in (
            [*map(a.number, each)] if a.random.random() < 0.2 else each for each in listed
        )
    ]
    program = _native.DenseProgram(
        a.number(depth + 1),
        _native.Features(numbers),
        categories,
        registers,
        instructions,
        a.kernels(),
    )
    cut, start = a.random.randint(0, rows), a.pick([0, 0, min(rows, 3)])
    dtype = a.pick(DTYPES + "fffddde")
    chunks = [a.array(count, depth, dtype=dtype, strided=True) for count in (cut, rows - cut)]
    codes = a.pick([*[np.ones(rows, "i")] * 5, a.array(rows, dtype=a.pick("iiiB"))])
    places = np.array([*range(depth), a.number(depth)], np.int64)
    ends = [-np.inf] * (depth + 1), [a.pick([1, np.inf, np.inf])] * (depth + 1)
    bounds = a.maybe(_native.Bounds(*ends, [a.pick([True, True, False])] * (depth + 1), []))
    columns = _native.Columns([(a.number(0), chunks), (a.number(depth), [codes])], places, bounds)
    wanted = a.pick(range(len(widths)))
    out = a.array(rows - start, widths[wanted], dtype=a.pick(DTYPES), strided=True)
    program.run([(columns, a.number(start))], a.number(rows - start), [a.number(wanted)], [out])


def vocabulary(a: Arguments) -> None:
    words = [a.array(a.size(), dtype="B").tobytes() for _ in range(a.size())]
    known, codes = _native.Vocabulary(words), a.array(len(words), dtype="i")
    offsets = np.array([a.number(int(n)) for n in np.cumsum([0, *map(len, words)])], a.pick("iq"))
    known.encode_texts(offsets, np.frombuffer(b"".join(words), np.uint8).copy(), codes)
    known.encode_integers(a.array(len(words), dtype="q"), codes)
    known.encode_objects([a.pick(["", "a", "é" * 9, "\ud800", 1]) for _ in words], codes)


def scoring(a: Arguments) -> None:
    rows, targets = a.size(), a.pick([0, 1, 2, 2, 5])
    transform = a.pick(["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT", "EXACT_LOGISTIC"])
    base = [0.5] * a.pick([0, 1, targets])
    how = _native.Scoring(a.pick(["none", "best", "binary"]), transform, base, a.size(), -0.0, True)
    totals, scores = (
        a.array(targets, rows, dtype=a.pick("fd")),
        a.array(rows, targets, dtype=a.pick("ffd")),
    )
    how.finish(totals, scores, a.pick([None, *[a.array(rows, dtype="q")] * 3]))


def normalize_rows(a: Arguments) -> None:
    rows, columns = a.size() * a.pick([1, 9]), a.size()
    scores = a.array(columns, rows, dtype=a.pick("fd"), strided=True)
    _native.normalize_rows(scores.T, a.array(columns, rows, dtype="d").T)


def read(a: Arguments) -> None:
    size = a.size()
    file, offset = a.file(size), a.random.randint(0, size)
    ahead = _native.ReadAhead(((file, a.number(offset), a.number(size - offset)),), a.number(size))
    file.read(a.number(offset), a.number(size - offset))
    file.read_into(a.number(offset), a.array(size - offset, dtype="B"))
    ahead.stop()


def buffers(a: Arguments) -> None:
    pool, held = _native.BufferPool(), []
    for _ in range(6):
        held.append(a.pick([pool.take, pool.take, _native.pages])(a.number(a.size() * 999)))
        held[-1][-1:] = 1
        pool.set_limit(a.number(a.size() * 999))
        del held[: a.pick([0, 1, 2])]


def any_entry_point(random: Random, folder: Path) -> bool:
    call = random.choice(
        [
            matmul,
            matmul,
            *[chosen_columns] * 3,
            attend,
            attend,
            bounds,
            pack,
            pack,
            gather,
            transpose,
            unfold,
            scale_columns,
            look_up_dicts,
            features,
            dense,
            dense,
            vocabulary,
            scoring,
            normalize_rows,
            read,
            buffers,
        ]
    )
    try:
        call(Arguments(random, folder))
    except REFUSALS:
        return False
    return True
