"""The kernels of dense layers, against NumPy and for each instruction set."""

import numpy as np
import pytest

from onnxtransform import _native

FIRST_PRODUCT, PRODUCT, MAP, COPY, SOFTMAX, BEST = range(6)
ADD, MULTIPLY, DIVIDE, REPLACE, INDICATE, ROUND, LOG, LOG_OF_NEXT = range(8)
SUBTRACT_FROM, GREATER, RECIPROCAL, EXP, TANH, RELU = range(8, 14)

pytestmark = [
    pytest.mark.parametrize("kernels", _native.kernel_sets()),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]


def product(weights, biases, kind=FIRST_PRODUCT, source=0, target=0, function=ADD, tables=()):
    operands = np.concatenate([np.ravel(each) for each in (biases, weights.T, *tables)])
    return kind, source, target, 0, function, operands.astype(float)


def program_of(kernels, dtype, depth, widths, instructions, operations=()):
    features = _native.Features([(0, column, operations, []) for column in range(depth)])
    registers = [(width, dtype == np.float64) for width in widths]
    return _native.DenseProgram(depth, features, [], registers, instructions, kernels)


def run(program, chunks, register, out, bounds=None, start=0):
    columns = _native.Columns([(0, chunks)], np.arange(chunks[0].shape[1]), bounds)
    return out if program.run([(columns, start)], len(out), [register], [out]) else None


def network(kernels, dtype, depth, hidden):
    random = np.random.default_rng(0)
    shapes = (depth, hidden), (hidden,), (hidden, 3), (3,)
    w1, b1, w2, b2 = (random.normal(0, 0.2, shape).astype(dtype) for shape in shapes)
    instructions = [
        product(w1, b1, function=RELU),
        product(w2, b2, PRODUCT, 0, 1),
        (SOFTMAX, 1, 2, 0, 0, np.zeros(0)),
        (BEST, 1, 3, 0, 0, np.zeros(0)),
    ]
    program = program_of(kernels, dtype, depth, [hidden, 3, 3, 1], instructions)
    return program, lambda X: np.exp(np.maximum(X.astype(float) @ w1 + b1, 0) @ w2 + b2)


@pytest.mark.parametrize(("depth", "hidden"), [(1, 1), (20, 9), (131, 70)])
def test_two_layers_and_a_softmax_equal_numpy(kernels, dtype, depth, hidden):
    X = np.random.default_rng(1).standard_normal((601, depth), dtype)
    program, powers_of = network(kernels, dtype, depth, hidden)
    powers = powers_of(X)
    found = run(program, [X], 2, np.empty((601, 3), dtype))
    expected = powers / powers.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, 200 * np.finfo(dtype).eps)
    best = run(program, [X], 3, np.empty((601, 1), np.int64))
    np.testing.assert_array_equal(best[:, 0], powers.argmax(axis=1))


def test_a_row_has_the_same_bits_in_any_batch_and_any_layout(kernels, dtype):
    X = np.random.default_rng(1).standard_normal((601, 75), np.float32)
    program, _ = network(kernels, dtype, 75, 15)
    expected = run(program, [X], 2, np.empty((601, 3), dtype))
    spaced = np.repeat(X, 2, axis=1)[:, ::2]
    for table in (np.asfortranarray(X), X.astype(float), X.astype(float, order="F"), spaced):
        chunks = np.split(table, [1, 18, 18, 300])
        found = run(program, chunks, 2, np.empty((601, 3), dtype, "F"))
        np.testing.assert_array_equal(found, expected)
    alone = run(program, [X], 2, np.empty((1, 3), dtype), start=600)
    np.testing.assert_array_equal(alone, expected[600:])


@pytest.mark.parametrize(
    ("function", "reference"),
    [(EXP, np.exp), (TANH, np.tanh), (LOG, np.log), (LOG_OF_NEXT, np.log1p)],
)
def test_functions_are_right_relative_to_their_size(kernels, dtype, function, reference):
    sizes = np.r_[np.geomspace(1e-30, 1e30, 3000), np.linspace(0, 760, 9000), np.inf, np.nan]
    sizes = np.r_[
        sizes, 1, 1 + sizes[:3000], np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    ]
    X = np.r_[sizes, -sizes].astype(dtype)[:, None]
    instructions = [product(np.ones((1, 1)), [0]), (MAP, 0, 0, 0, function, np.zeros(1))]
    found = run(program_of(kernels, dtype, 1, [1], instructions), [X], 0, np.empty_like(X))
    with np.errstate(all="ignore"):
        expected = reference(X.astype(float)).astype(dtype)
    info = np.finfo(dtype)
    np.testing.assert_allclose(found, expected, 3 * info.eps, info.smallest_subnormal)


def test_column_operations_give_the_bits_of_numpy(kernels, dtype):
    X = np.random.default_rng(0).normal(1e4, 1, (100, 1)).astype(dtype)
    X[::7] = np.nan
    operations = [
        (REPLACE, 1e4, np.nan, np.nan),
        (MULTIPLY, 0.75, 0, 0),
        (ADD, -7500, 0, 0),
        (DIVIDE, 3, 0, 0),
        (REPLACE, 0.25, 0.25, np.inf),
    ]
    program = program_of(kernels, dtype, 1, [1], [product(np.ones((1, 1)), [0])], operations)
    expected = np.minimum((np.nan_to_num(X, nan=1e4) * 0.75 - 7500) / 3, 0.25)
    np.testing.assert_array_equal(run(program, [X], 0, np.empty_like(X)), expected)


@pytest.mark.parametrize("divisor", [3, 0.1])
def test_operations_that_round_to_float32_give_the_bits_of_numpy(kernels, dtype, divisor):
    X, rounding = np.random.default_rng(0).normal(9, 1, (100, 1)).astype("f"), (ROUND, 0, 0, 0)
    operations = [rounding, (ADD, -0.25, 0, 0), rounding, (DIVIDE, divisor, 0, 0), rounding]
    program = program_of(kernels, dtype, 1, [1], [product(np.ones((1, 1)), [0])], operations)
    expected = ((X - 0.25).astype(float) / divisor).astype("f")
    for table in (X, X.astype(float)):
        np.testing.assert_array_equal(run(program, [table], 0, np.empty(X.shape, dtype)), expected)


@pytest.mark.parametrize("order", "CF")
def test_a_number_out_of_bounds_is_found_wherever_it_lies(kernels, dtype, order):
    bounds = _native.Bounds([0] * 18, [2] * 18, [column == 3 for column in range(18)], [])
    features = _native.Features([(0, column, [], []) for column in range(17)])
    program = _native.DenseProgram(  # the last column is not read, and is still checked
        18, features, [], [(1, dtype == np.float64)], [product(np.ones((17, 1)), [0])], kernels
    )
    for row, column in [(0, 0), (15, 3), (16, 16), (530, 3), (530, 17)]:
        for value in (-0.0, 2, np.nextafter(dtype(2), 3), -1e-30, np.inf, np.nan):
            X = np.ones((531, 18), dtype, order)
            X[row, column] = value
            passes = value in (0, 2) or (np.isnan(value) and column == 3)
            assert (run(program, [X], 0, np.empty((531, 1), dtype), bounds) is not None) == passes
            assert bounds.first_outside(X) == (None if passes else (row, column))


@pytest.mark.parametrize("rows", [3, 16, 531])
def test_a_wide_result_is_written_in_either_order(kernels, dtype, rows):
    X, weights = np.arange(rows, dtype=dtype)[:, None], np.arange(21)[None]
    program = program_of(kernels, dtype, 1, [21], [product(weights, np.ones(21))])
    for out in (np.empty((rows, 30), dtype)[:, :21], np.empty((rows, 21), dtype, "F")):
        np.testing.assert_array_equal(run(program, [X], 0, out), X * weights + 1)


def test_each_code_adds_its_own_share(kernels, dtype):
    codes, shares = np.arange(40, dtype=np.int32)[:, None] % 3, np.array([[1, 2, 4], [8, 16, 32]])
    features = _native.Features([(0, 0, [], [0.5, 0, 0])])
    instruction = product(np.array([[1, -1]]), [100, 200], tables=[shares])
    registers = [(2, dtype == np.float64)]
    program = _native.DenseProgram(1, features, [(0, 3)], registers, [instruction], kernels)
    expected = shares.T[codes[:, 0]] + [100, 200] + (codes == 0) * [0.5, -0.5]
    np.testing.assert_array_equal(run(program, [codes], 0, np.empty((40, 2), dtype)), expected)
    with pytest.raises(IndexError):
        run(program, [codes + 1], 0, np.empty((40, 2), dtype))
