"""A row's product with a weight has the same bits however it is computed, on every kernel set."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from onnxtransform import _native
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.linears import Blocks, Dense, RowBlocks
from onnxtransform._execution.transformer.matrices import (
    Activation,
    Matrix,
    MatrixKind,
    linear_matrix,
    quantized_for,
)
from onnxtransform._model.weights import in_memory
from tests.helpers import assert_close, rows_of
from tests.native.test_tokens import packed

pytestmark = pytest.mark.parametrize("kernels", _native.kernel_sets())
FLOAT32 = np.dtype(np.float32)


def dense(depth, columns, dtype="f", transposed=False, integer=False, zero=0):
    random, scales, zeros = np.random.default_rng(0), None, None
    values = weight = rows_of(depth, columns).astype(dtype)
    if values.itemsize == 1:
        values = random.integers(0, 256, (depth, columns), np.uint8).view(dtype)
        scales, zeros = rows_of(columns), np.float32(random.integers(0, 99, columns) + zero)
        weight = (values - zeros.astype(float)) * scales
    stored = in_memory(np.ascontiguousarray(values.T) if transposed else values)
    stored = StoredWeight(stored, FLOAT32, transposed, scales, zeros, int(not transposed))
    return Dense(stored, integer), weight


def blocks(depth, columns, bits=4, block=32, zeros=False, scale_type="f", integer=False):
    random, count = np.random.default_rng(0), -(-depth // block)
    values = random.integers(0, 2**bits, (columns, count * block), np.uint8)
    points = random.integers(0, 2**bits, (columns, count))
    scales = rows_of(columns, count)
    if scale_type == "short":  # only the first panels' scales fit 16 bits
        scales[:96] = scales[:96].astype(ml_dtypes.bfloat16)
    scales = scales.astype("e" if scale_type == "e" else "f")
    stored = [in_memory(each) for each in (packed(values, bits), scales, packed(points, bits))]
    linear = Blocks(*stored[:2], stored[2] if zeros else None, depth, bits, block, integer)
    middle = points.repeat(block, 1) if zeros else 2.0 ** (bits - 1)
    return linear, ((values - middle) * scales.repeat(block, 1).astype(float))[:, :depth].T


def row_blocks(depth, columns):
    values = np.random.default_rng(0).integers(-8, 8, (depth, columns), np.int8)
    scales = rows_of(-(-depth // 32), columns)
    stored = in_memory(values.astype(ml_dtypes.int4)), in_memory(scales)
    return RowBlocks(*stored, None, 32, range(columns)), values * scales.repeat(32, 0)[:depth]


FORMS = {
    "float32": (dense, {}),
    "float32 by columns": (dense, {"transposed": True}),
    "float16": (dense, {"dtype": "e"}),
    "int8": (dense, {"dtype": "i1"}),
    "uint8 by columns": (dense, {"dtype": "u1", "transposed": True}),
    "int8 with halves for zeros": (dense, {"dtype": "i1", "zero": 0.5}),
    "int8 as integers": (dense, {"dtype": "i1", "integer": True}),
    "int4": (blocks, {"scale_type": "short"}),
    "int4 with zeros": (blocks, {"zeros": True, "block": 16, "scale_type": "e"}),
    "int4 in long blocks": (blocks, {"block": 512}),
    "int4 down the rows": (row_blocks, {}),
    "int8 in blocks": (blocks, {"bits": 8, "zeros": True}),
    "int4 as integers": (blocks, {"integer": True, "scale_type": "short"}),
    "int4 with zeros as integers": (blocks, {"integer": True, "zeros": True, "scale_type": "e"}),
    "int4 in 128s as integers": (blocks, {"integer": True, "block": 128}),
    "int8 in blocks as integers": (blocks, {"integer": True, "bits": 8}),
    "int8 with zeros as integers": (blocks, {"integer": True, "bits": 8, "zeros": True}),
}


def exact_rows(count, depth):
    """Rows that quantizing does not change, whether as a whole or by blocks."""
    steps = np.random.default_rng(1).integers(-127, 128, (count, depth))
    steps[:, ::16] = 127
    return np.float32(steps * (0.3 + np.arange(count)[:, None] % 7))


def run(result, x, kernels, weights=(), threads=1):
    """Each row is a sequence of its own."""
    layout, count = Layout([result]), len(x)
    arena = np.full(sum(layout.floats) * count, np.nan, np.float32)

    def rows(matrix):
        return arena[layout.places[matrix] * count :][: count * matrix.width].reshape(count, -1)

    rows(*layout.entries)[:] = x
    program = _native.TokenProgram(layout.instructions(), weights, layout.floats, kernels)
    program.run(arena, [np.arange(count + 1)] * 2, [], [], _native.ThreadPool(threads))
    return rows(result)


def entry(width):
    return Matrix(MatrixKind.ENTRY, (), width, 1).whole


def product(linear, bias, activation=Activation.NONE):
    source = entry(linear.depth)
    source = quantized_for(linear, source).whole if linear.integer else source
    return replace(linear_matrix(linear, source), bias=bias, sizes=(activation,))


def held(kernel, threads=2):
    kernel.hold(_native.pages(kernel.held_bytes).view(np.float32), _native.ThreadPool(threads))
    return kernel


def assert_same_bits(actual, expected):
    assert np.array_equal(actual.view(np.int32), expected.view(np.int32))


def check_all_ways(kernels, form, depth, columns, counts):
    make, options = FORMS[form]
    (linear, weight), x = make(depth, columns, **options), exact_rows(max(counts), depth)
    if linear.integer and make is dense:
        x[:, 1] = x[:, 0] / 127 * -128
    bias, streamed, resident = rows_of(columns), linear.kernel(kernels), linear.kernel(kernels)
    result = product(linear, bias)
    expected = run(result, x, kernels, [held(resident)])
    assert_close(expected[:3], x[:3].astype(float) @ weight + bias, 1e-5)
    for turn, count in enumerate(counts):
        rows = np.random.default_rng(count).permutation(len(x))[:count]
        for kernel, threads in (streamed, 1 + turn % 3), (resident, 3 - turn % 3):
            assert_same_bits(run(result, x[rows], kernels, [kernel], threads), expected[rows])

    # The fused activation sees other pieces of a row than the instruction does.
    alone = Matrix(MatrixKind.ACTIVATE, (entry(columns),), columns, 1, (Activation.SILU,))
    fused = run(product(linear, bias, Activation.SILU), x[:2], kernels, [streamed], 2)
    assert_same_bits(fused, run(alone, expected[:2], kernels))

    chosen = np.array([columns - 1, 3, 70, 3, 64, columns // 2])
    rows = run(result.inputs[0].matrix, x[:7], kernels) if linear.integer else x[:7]
    for kernel in streamed, resident:
        out = np.full((7, len(chosen)), np.nan, np.float32)
        kernel.multiply_chosen(rows, out, chosen, bias, _native.ThreadPool(2))
        assert_same_bits(out, expected[:7, chosen])
    for part, kept in (linear.part(5, 90), np.s_[5:90]), (linear.take(chosen), chosen):
        own = run(product(part, bias[kept]), x[:2], kernels, [part.kernel(kernels)])
        assert_same_bits(own, expected[:2, kept])


@pytest.mark.parametrize("form", FORMS)
def test_bits_depend_on_the_row_and_the_column_alone(kernels, form):
    check_all_ways(kernels, form, 803, 203, [1, 3, 7, 19, 70])


@pytest.mark.parametrize("form", ["int8", "int4", "int4 with zeros", "int8 in blocks"])
def test_bits_of_few_rows_for_which_the_weight_is_widened_in_registers(kernels, form):
    check_all_ways(kernels, form, 424, 93, range(1, 10))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("depth", "columns", "counts"),
    [(403, 131, [2, 5, 13, 97, 130, 260, 530]), (700, 4200, [1, 7, 2]), (4304, 270, [1, 2, 40])],
)
def test_bits_with_many_rows_and_several_slabs(kernels, form, depth, columns, counts):
    check_all_ways(kernels, form, depth, columns, counts)


@pytest.mark.parametrize("form", ["int8", "uint8 by columns", "int4", "int8 in blocks"])
def test_a_weight_that_stays_integer_gives_the_bits_of_its_float32_values(kernels, form):
    make, options = FORMS[form]
    (linear, weight), x = make(421, 75, **options), rows_of(9, 421)
    plain = Dense(StoredWeight(in_memory(np.ascontiguousarray(weight, "f")), FLOAT32))
    kernel, wide = linear.kernel(kernels), plain.kernel(kernels)
    assert kernel.held_bytes < 0.35 * wide.held_bytes
    expected = run(product(plain, None), x, kernels, [wide])
    assert_same_bits(run(product(linear, None), x, kernels, [kernel]), expected)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [32, 256])
def test_the_largest_sums_of_blocks_do_not_saturate(kernels, bits, block, zeros):
    largest = 2**bits - 1
    values, points = (
        np.repeat([[largest], [0]], 256, 1),
        np.repeat([[0], [largest]], 256 // block, 1),
    )
    stored = packed(values, bits), np.ones(points.shape, "f"), packed(points, bits)
    first, scales, last = map(in_memory, stored)
    linear = Blocks(first, scales, last if zeros else None, 256, bits, block, True)
    x = np.repeat([[127], [-127]] * 10, 256, 1)
    expected = x @ (values - (points[:, :1] if zeros else 2 ** (bits - 1))).T
    for count in 2, 20:
        result = run(product(linear, None), x[:count], kernels, [linear.kernel(kernels)])
        assert result.tolist() == expected[:count].tolist()


def test_a_row_of_nan_leaves_its_neighbours_alone(kernels):
    linear, x = blocks(100, 40, integer=True)[0], rows_of(5, 100)
    result, weights = product(linear, None), [linear.kernel(kernels)]
    expected = run(result, x, kernels, weights)
    x[2, 50] = np.nan
    spoiled = run(result, x, kernels, weights)
    assert np.isnan(spoiled[2]).all()
    assert_same_bits(np.delete(spoiled, 2, 0), np.delete(expected, 2, 0))


def test_chosen_columns_read_little_of_the_weight(kernels, tmp_path):
    weight, x, pool = rows_of(20_000, 8), rows_of(600, 8, seed=1), _native.ThreadPool(2)
    (tmp_path / "weight").write_bytes(weight.tobytes())
    file = _native.File.open(bytes(tmp_path / "weight"))
    kernel = _native.MatMul(file, 0, *weight.shape, 1, True, kernels=kernels)
    for chosen in [], [19_999, 0, 7777], range(0, 2000, 3):
        chosen, before = np.array(chosen, np.int64), file.bytes_read
        out = np.full((len(x), len(chosen)), np.nan, np.float32)
        kernel.multiply_chosen(x, out, chosen, None, pool)
        np.testing.assert_allclose(out, x.astype(float) @ weight[chosen].T, atol=1e-5)
        assert file.bytes_read - before <= len(set(chosen // 64)) * weight[:64].nbytes
    for wrong in -1, 20_000:
        with pytest.raises(ValueError, match="not one of the weight's"):
            kernel.multiply_chosen(x, np.empty((len(x), 1), "f"), np.array([wrong]), None, pool)


def test_row_wise_instructions_ignore_the_other_rows(kernels):
    x, (gain, bias) = entry(74), rows_of(2, 74)
    normal = Matrix(MatrixKind.NORMALIZE, (x,), 74, 1, (74, True), 1e-5, gain, bias).whole
    turned = Matrix(MatrixKind.ROTATE, (normal, x, x), 74, 1, (74, False)).whole
    active = Matrix(MatrixKind.ACTIVATE, (turned,), 74, 1, (Activation.GELU,)).whole
    gated = Matrix(MatrixKind.MULTIPLY, (active, normal), 74, 1).whole
    result, rows = Matrix(MatrixKind.ADD, (gated, x), 74, 1), rows_of(300, 74, seed=1)
    expected = run(result, rows, kernels, threads=3)
    for some in np.s_[299:], np.s_[17:20], np.s_[::-7]:
        assert_same_bits(run(result, rows[some], kernels), expected[some])
