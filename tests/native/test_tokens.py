"""Each instruction of a token program, on every kernel set, against NumPy in float64."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy.special import erf, expit, logsumexp, softmax

from onnxtransform import _native
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.linears import Blocks, RowBlocks
from onnxtransform._execution.transformer.matrices import (
    CAUSAL,
    Activation,
    ColumnRange,
    Heads,
    Matrix,
    MatrixKind,
    Relative,
    linear_matrix,
    quantized_for,
)
from onnxtransform._execution.transformer.weights import byte_weight
from onnxtransform._model.weights import in_memory
from tests.helpers import assert_close, rows_of

pytestmark = pytest.mark.parametrize("kernels", _native.kernel_sets())
LENGTHS = [1, 2, 7, 70, 17]
STARTS = np.cumsum([0, *LENGTHS])
SEQUENCES = [slice(*pair) for pair in itertools.pairwise(STARTS)]
TOKENS = int(STARTS[-1])
OTHER_LENGTHS = [5, 1, 300, 33, 17]
OTHER_STARTS = np.cumsum([0, *OTHER_LENGTHS])
COUNTS = [len(LENGTHS), TOKENS, sum(OTHER_LENGTHS)]  # the rows of each level
WIDTHS = [1, 15, 64, 131]


class Program:
    def __init__(self, kernels):
        self.kernels, self.entries = kernels, {}

    def enter(self, values):
        """As the middle columns of a wider matrix."""
        wider = np.pad(values * 1.0, [(0, 0), (3, 2)], constant_values=np.nan)
        return ColumnRange(self.dense(wider).matrix, 3, values.shape[1])

    def dense(self, values):
        level = COUNTS.index(len(values))
        matrix = Matrix(MatrixKind.ENTRY, (), values.shape[1], level)
        self.entries[matrix] = values
        return matrix.whole

    def run(self, result, positions=(), masks=(), hold=False):
        layout, pool = Layout([result]), _native.ThreadPool(3)
        counts = COUNTS[: len(layout.floats)]
        ends = np.cumsum([0, *np.multiply(layout.floats, counts)]).tolist()
        arena = np.full(ends[-1], np.nan, np.float32)

        def rows(matrix):
            count = counts[matrix.level]
            rest = arena[ends[matrix.level] + layout.places[matrix] * count :]
            return rest[: count * matrix.width].reshape(count, -1)

        for entry in layout.entries:
            rows(entry)[:] = self.entries[entry]
        weights = [linear.kernel(self.kernels) for linear in layout.linears]
        for weight in weights * hold:
            weight.hold(_native.pages(weight.held_bytes).view(np.float32), pool)
        program = _native.TokenProgram(layout.instructions(), weights, layout.floats, self.kernels)
        starts = [np.arange(len(STARTS)), STARTS, OTHER_STARTS][: len(counts)]
        program.run(arena, starts, positions, masks, pool)
        return rows(result)

    def rowwise(self, kind, *inputs, width=None, **options):
        parts = tuple(map(self.enter, inputs))
        return self.run(Matrix(kind, parts, width or parts[0].width, True, **options))


@pytest.fixture
def program(kernels):
    return Program(kernels)


@pytest.mark.parametrize("width", WIDTHS)
def test_arithmetic(program, width):
    x, y = (rows_of(TOKENS, width, seed=seed) for seed in (1, 2))
    assert np.array_equal(program.rowwise(MatrixKind.ADD, x, y), x + y)
    assert np.array_equal(program.rowwise(MatrixKind.MULTIPLY, x, y), x * y)
    assert_close(program.rowwise(MatrixKind.AFFINE, x, gain=y[0], bias=y[1]), x * y[0] + y[1], 1e-6)


ACTIVATIONS = {
    Activation.RELU: lambda x: np.maximum(x, 0),
    Activation.GELU: lambda x: x / 2 * (1 + erf(x / 2**0.5)),
    Activation.TANH_GELU: lambda x: x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))),
    Activation.SILU: lambda x: x * expit(x),
    Activation.SIGMOID: expit,
    Activation.TANH: np.tanh,
    Activation.QUICK_GELU: lambda x: x * expit(1.702 * x),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(program, activation):
    x = rows_of(TOKENS, 37) * 4
    x[0, :5] = 0, np.nan, 200, -200, 1e-20
    result = program.rowwise(MatrixKind.ACTIVATE, x, sizes=(activation,))
    np.testing.assert_allclose(result, ACTIVATIONS[activation](x.astype(float)), 1e-6, 1e-6)


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize(("groups", "width"), [(1, 2), (1, 131), (3, 16), (5, 21)])
def test_normalization_far_from_zero(program, groups, width, centre):
    x, (gain, bias) = rows_of(TOKENS, groups * width) + 30, rows_of(2, width, seed=1)
    options = {"sizes": (width, centre), "number": 0.5, "gain": gain, "bias": bias}
    rows = x.reshape(-1, width).astype(float)
    rows -= centre * rows.mean(1, keepdims=True)
    expected = rows / np.sqrt((rows**2).mean(1, keepdims=True) + 0.5) * gain + bias
    assert_close(program.rowwise(MatrixKind.NORMALIZE, x, **options), expected, 1e-5)


@pytest.mark.parametrize("neighbours", [False, True])
@pytest.mark.parametrize(("head", "turned"), [(2, 2), (64, 64), (45, 38)])
def test_rotation(program, head, turned, neighbours):
    x, angles = rows_of(TOKENS, 3, head), rows_of(TOKENS, turned // 2, seed=1)
    first, second = np.s_[: turned // 2], np.s_[turned // 2 : turned]
    spread = np.tile(angles, 2)
    if neighbours:
        first, second = np.s_[:turned:2], np.s_[1:turned:2]
    pairs = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles.astype(float))[:, None]
    expected = x.astype(float)
    expected[..., first], expected[..., second] = pairs.real, pairs.imag
    inputs = x.reshape(TOKENS, -1), np.cos(spread), np.sin(spread)
    assert_close(
        program.rowwise(MatrixKind.ROTATE, *inputs, sizes=(head, neighbours)), expected, 1e-6
    )


@pytest.mark.parametrize("width", WIDTHS)
def test_log_sum_exp_and_the_wanted_column(program, width):
    x, wanted = rows_of(TOKENS, width) * 60, np.arange(TOKENS, dtype=np.float32)[:, None]
    result = program.rowwise(MatrixKind.LOG_SUM_EXP, x, wanted, width=2, sizes=(5,))
    assert_close(result[:, 0], logsumexp(x.astype(float), 1), 1e-6)
    assert result[:, 1].tolist() == [
        x[i, i - 5] if 5 <= i < 5 + width else 0 for i in range(TOKENS)
    ]


def test_pooling(program):
    x, counted = rows_of(TOKENS, 37), np.float32(np.arange(TOKENS) % 3 != 1)[:, None]
    kept = [x[each][counted[each, 0] == 1] for each in SEQUENCES]
    inputs = program.enter(x), program.enter(counted)
    for kind, pool in ((MatrixKind.MEAN, np.mean), (MatrixKind.LARGEST, np.max)):
        result = program.run(Matrix(kind, inputs, 37, False))
        assert_close(result, [pool(each, 0) for each in kept], 1e-6)
    last = Matrix(MatrixKind.GATHER, inputs[:1], 37, False, position="last")
    assert np.array_equal(program.run(last, [np.array(LENGTHS) - 1]), x[STARTS[1:] - 1])


@pytest.mark.parametrize("window", [0, 5, CAUSAL])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("heads", "groups", "depth", "width"), [(1, 1, 1, 3), (6, 2, 33, 80)])
def test_attention_of_all_queries_or_one(program, window, masked, heads, groups, depth, width):
    shapes = (heads, depth), (groups, depth), (groups, width)
    q, k, v = (rows_of(TOKENS, *shape, seed=seed) for seed, shape in enumerate(shapes))
    mask, expected = rows_of(len(LENGTHS), heads, 70, 70, seed=3) * masked, []
    for each, add, length in zip(SEQUENCES, mask, LENGTHS, strict=True):
        keys, values = (a[each].repeat(heads // groups, 1).astype(float) for a in (k, v))
        scores = np.einsum("qhd,khd->hqk", q[each], keys) * 0.3 + add[:, :length, :length]
        behind = np.subtract.outer(*[np.arange(length)] * 2)
        scores[:, (window > 0) & ((behind < 0) | (behind >= window))] = -np.inf
        expected += list(np.einsum("hqk,khd->qhd", softmax(scores, -1), values))
    parts = [program.enter(each.reshape(TOKENS, -1)) for each in (q, k, v)]
    options = {"sizes": Heads(heads, groups, window), "number": 0.3, "array": "mask" * masked}
    masks, positions = [[mask]] * masked, np.array(LENGTHS) // 2
    every = Matrix(MatrixKind.ATTEND, tuple(parts), heads * width, True, **options)
    assert_close(program.run(every, [], masks), np.array(expected), 1e-5)
    parts[0] = program.enter(q[STARTS[:-1] + positions].reshape(len(LENGTHS), -1))
    one = Matrix(
        MatrixKind.ATTEND, tuple(parts), heads * width, False, position="middle", **options
    )
    assert_close(
        program.run(one, [positions], masks), np.array(expected)[STARTS[:-1] + positions], 1e-5
    )


@pytest.mark.parametrize("mask_queries", [0, 1, 300])
def test_attention_to_the_tokens_of_another_level(program, mask_queries):
    q, k, v = (
        rows_of(sum(OTHER_LENGTHS), 2, 9),
        rows_of(TOKENS, 2, 9, seed=1),
        rows_of(TOKENS, 2, 5),
    )
    mask, expected = rows_of(len(LENGTHS), 1, mask_queries or 1, 70) * bool(mask_queries), []
    for queries, keys, add in zip(np.split(q, OTHER_STARTS[1:-1]), SEQUENCES, mask, strict=True):
        scores = np.einsum("qhd,khd->hqk", queries, k[keys].astype(float))
        scores += add[:, : len(queries), : len(k[keys])]
        expected += list(np.einsum("hqk,khd->qhd", softmax(scores, -1), v[keys]))
    parts = [program.enter(each.reshape(len(each), -1)) for each in (q, k, v)]
    options = {"sizes": Heads(2, 2), "number": 1, "array": "mask" * bool(mask_queries)}
    every = Matrix(MatrixKind.ATTEND, tuple(parts), 10, 2, **options)
    assert_close(program.run(every, [], [[mask]]), np.array(expected), 1e-5)
    lasts = OTHER_STARTS[1:] - 1  # some lie past the last key
    parts[0] = program.enter(q[lasts].reshape(len(lasts), -1))
    one = Matrix(MatrixKind.ATTEND, tuple(parts), 10, 0, position="last", **options)
    results = program.run(one, [np.array(OTHER_LENGTHS) - 1], [[mask]])
    assert_close(results, np.array(expected)[lasts], 1e-5)
    if mask_queries > 1:
        with pytest.raises(ValueError, match="shorter than its sequence"):
            program.run(every, [], [[mask[:, :, :70]]])


@pytest.mark.parametrize("scattered", [False, True])
def test_attention_with_relative_terms(program, scattered):
    """The sequences are long, and each has as many rows in its own two tables."""
    heads, depth, longest = 2, 5, max(OTHER_LENGTHS)
    q, k, v, *tables = (rows_of(OTHER_STARTS[-1], heads, depth, seed=seed) for seed in range(5))
    apart = np.subtract.outer(*[np.arange(longest)] * 2) // 2 + 3
    rows = np.random.default_rng(0).integers(longest, size=(2, *apart.shape))
    rows = [rows if scattered else np.stack([apart, apart + 1])] * len(OTHER_LENGTHS)
    rows = np.clip(rows, 0, np.reshape(OTHER_LENGTHS, (-1, 1, 1, 1)) - 1)
    expected = []
    for start, length, own in zip(OTHER_STARTS, OTHER_LENGTHS, rows, strict=False):
        a, b, values, first, second = (x[start:][:length].astype(float) for x in (q, k, v, *tables))
        scores = np.einsum("qhd,khd->hqk", a, b)
        scores += np.einsum("qhd,qkhd->hqk", a, first[own[0, :length, :length]])
        scores += np.einsum("khd,kqhd->hqk", b, second[own[1, :length, :length]])
        expected += list(np.einsum("hqk,khd->qhd", softmax(scores * 0.3, -1), values))
    parts = tuple(program.enter(x.reshape(len(x), -1)) for x in (q, k, v, *tables))
    terms = Relative(False, "of queries"), Relative(True, "of keys")
    sizes = Heads(heads, heads)
    result = Matrix(MatrixKind.ATTEND, parts, heads * depth, 2, sizes, 0.3, relatives=terms)
    masks = [[np.ascontiguousarray(rows[:, term, None], "f")] for term in (0, 1)]
    assert_close(program.run(result, [], masks), np.array(expected), 1e-5)


def packed(values, bits):
    """Along the last axis, with the first of a pair in the low bits."""
    values = np.pad(values, [(0, 0), (0, values.shape[1] % 2 * (bits == 4))]).astype(np.uint8)
    return values if bits == 8 else values[:, ::2] | values[:, 1::2] << 4


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("with_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("depth", "columns", "block"), [(1, 1, 16), (97, 67, 32), (700, 131, 256), (130, 4100, 64)]
)
def test_weights_in_blocks(program, depth, columns, block, bits, with_zeros, integer):
    random, blocks = np.random.default_rng(0), -(-depth // block)
    values = random.integers(0, 2**bits, (columns, blocks * block))
    zeros = random.integers(0, 2**bits, (columns, blocks))
    scales = rows_of(columns, blocks)
    stored = packed(values, bits), scales, packed(zeros, bits)
    parts = [*map(in_memory, stored[:2]), in_memory(stored[2]) if with_zeros else None]
    linear = Blocks(*parts, depth, bits, block, integer)
    middle = zeros.repeat(block, 1) if with_zeros else 2 ** (bits - 1)
    weight = (values - middle) * scales.repeat(block, 1).astype(float)
    # Each block's largest is 127 steps, so that quantizing the activations changes nothing.
    steps = random.integers(-127, 128, (TOKENS, blocks, block))
    steps[..., 0] = 127
    x = (steps * 2.0 ** random.integers(-4, 0, (TOKENS, blocks, 1))).reshape(TOKENS, -1)[:, :depth]
    source = program.dense(x)
    result = linear_matrix(linear, quantized_for(linear, source).whole if integer else source)
    for hold in (False, True):
        assert_close(program.run(result, hold=hold), x @ weight[:, :depth].T, 1e-5)


@pytest.mark.parametrize("with_zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize(("depth", "columns", "block"), [(1, 3, 1), (97, 67, 7), (300, 4101, 32)])
def test_weights_in_blocks_of_rows(program, depth, columns, block, dtype, with_zeros):
    random, span, blocks = np.random.default_rng(0), ml_dtypes.iinfo(dtype), -(-depth // block)
    values, zeros = (random.integers(span.min, span.max + 1, (n, columns)) for n in (depth, blocks))
    scales, x = rows_of(blocks, columns), rows_of(TOKENS, depth, seed=1)
    stored = [in_memory(each) for each in (values.astype(dtype), scales, zeros.astype(dtype))]
    linear = RowBlocks(*stored[:2], stored[2] if with_zeros else None, block, range(columns))
    shared = np.arange(depth) // block
    expected = x @ ((values - zeros[shared] * with_zeros) * scales[shared].astype(float))
    for own, kept in [
        (linear, np.s_[:]),
        (linear.part(1, columns), np.s_[1:]),
        (linear.part(1, columns).take(np.array([1, 0, 1])), [2, 1, 2]),
    ]:
        assert_close(program.run(linear_matrix(own, program.dense(x))), expected[:, kept], 1e-5)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("i1", -128, 127), ("i1", -64, 63), ("u1", 0, 255)]
)
@pytest.mark.parametrize(("depth", "columns"), [(2, 1), (97, 67), (1030, 1100)])
def test_weights_of_bytes_never_saturate(program, depth, columns, dtype, low, high, given):
    random = np.random.default_rng(0)
    values = random.choice([low, high, high, 3], (depth, columns)).astype(dtype)
    scales, zeros = rows_of(columns), random.integers(low, high, columns)
    linear = byte_weight(in_memory(values), scales, zeros)
    steps = random.choice([0, 255, 255, 17], (TOKENS, depth))
    steps[:, :2] = 0, 255
    # Each sequence has a scale and a zero point of its own.
    scale, zero = (np.repeat(each, LENGTHS)[:, None] for each in (0.5 ** np.r_[:5], np.r_[:250:50]))
    x = (steps - zero) * scale
    if given:
        both = program.enter(np.hstack([scale, zero]))
        source = quantized_for(linear, program.enter(steps - zero), both)
    else:
        source = quantized_for(linear, program.enter(x))
    for hold in (False, True):
        result = program.run(linear_matrix(linear, source.whole), hold=hold)
        assert_close(result, x @ ((values - zeros) * scales.astype(float)), 1e-6)


def test_quantizing_each_token_gives_what_a_sequence_of_it_alone_gets(program):
    x = rows_of(len(LENGTHS), 37) * np.arange(1, 6, dtype=np.float32)[:, None]
    kinds = MatrixKind.QUANTIZE_TOKENS, MatrixKind.QUANTIZE_SEQUENCES
    tokens = program.run(Matrix(kinds[0], (program.enter(x.repeat(LENGTHS, 0)),), 13, 1))
    alone = program.run(Matrix(kinds[1], (program.enter(x),), 13, 0))
    assert np.array_equal(tokens.view(np.int32), alone.repeat(LENGTHS, 0).view(np.int32))


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 1, 1), (3, 2, 1), (2, 3, 0)])
def test_unfolding_reads_zeros_outside_each_sequence(program, kernel, stride, pad):
    x = rows_of(TOKENS, 5)
    unfold = Matrix(MatrixKind.UNFOLD, (program.enter(x),), 5 * kernel, 2, (kernel, stride, pad))
    expected = []
    for own, count in zip(SEQUENCES, OTHER_LENGTHS, strict=True):
        padded = np.pad(x[own], [(pad, count * stride + kernel), (0, 0)])
        expected += [padded[i * stride :][:kernel].T.ravel() for i in range(count)]
    assert np.array_equal(program.run(unfold), expected)
