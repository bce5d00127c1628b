"""Every kernel set against NumPy in float64, on odd shapes and unaligned offsets."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from scipy.special import erf, softmax

from onnxtransform import ModelError, _native
from tests.helpers import assert_close, rows_of

every_set = pytest.mark.parametrize("kernels", _native.kernel_sets())


def stored(tmp_path, values, **options):
    path = tmp_path / "weight"
    path.write_bytes(b"odd" + values.tobytes())
    element = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    return _native.MatMul(_native.File.open(bytes(path)), 3, *values.shape, element, **options)


def multiply(weight, lefts, columns, bias=None, threads=3, **options):
    outs = [np.full((len(left), columns), np.nan, np.float32) for left in lefts]
    weight.multiply(lefts, outs, bias, _native.ThreadPool(threads), **options)
    return np.vstack(outs)


@every_set
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("depth", "columns"), [(1, 1), (3, 67), (385, 257), (4099, 263), (261, 4101)]
)
def test_matmul(tmp_path, kernels, transposed, depth, columns):
    right, bias = rows_of(depth, columns), rows_of(columns)
    lefts = [
        rows_of(rows, depth, seed=rows)
        for rows in (1, 0, 2, 3, 4, 5, 13, 521 if depth < 400 else 7)
    ]
    weight = stored(
        tmp_path, right.T if transposed else right, transposed=transposed, kernels=kernels
    )
    expected = np.vstack(lefts).astype(float) @ right
    tiled = multiply(weight, lefts, columns)
    assert_close(tiled, expected, 3e-6)
    assert_close(
        multiply(weight, lefts[-2:-1], columns, bias), lefts[-2].astype(float) @ right + bias, 3e-6
    )
    weight.hold(np.empty(weight.held_bytes // 4, np.float32), _native.ThreadPool(2))
    np.testing.assert_array_equal(multiply(weight, lefts, columns, threads=1), tiled)
    assert_close(multiply(weight, lefts, columns, bias), expected + bias, 3e-6)


@every_set
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_value_widens_exactly(tmp_path, kernels, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)[None]
    result = multiply(stored(tmp_path, values, kernels=kernels), [np.ones((1, 1), "f")], 2**16)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(result, values.astype(np.float32))


@every_set
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("transposed", [False, True])
def test_quantized_weights(tmp_path, kernels, dtype, axis, transposed):
    codes = np.random.default_rng(0).integers(0, 256, (301, 4203)).astype(dtype)
    scales, zeros = rows_of(codes.shape[axis]), np.round(rows_of(codes.shape[axis], seed=1) * 9)
    right = (codes - np.expand_dims(zeros, 1 - axis).astype(float)) * np.expand_dims(
        scales, 1 - axis
    )
    right = right.T if transposed else right
    weight = stored(
        tmp_path,
        codes,
        transposed=transposed,
        scales=scales,
        zeros=zeros,
        scale_axis=axis,
        kernels=kernels,
    )
    left = rows_of(7, len(right))
    assert_close(multiply(weight, [left], right.shape[1]), left @ right, 3e-6)


@every_set
def test_activations(tmp_path, kernels):
    x = np.append(np.linspace(-12, 12, 1000), [1e30, -1e30, np.nan]).astype(np.float32)[None]
    weight, one = stored(tmp_path, x, kernels=kernels), [np.ones((1, 1), "f")]
    np.testing.assert_array_equal(
        multiply(weight, one, x.size, activation="Relu"), np.maximum(x, 0)
    )
    gelu = x * (1 + erf(x.astype(float) / 2**0.5)) / 2
    np.testing.assert_allclose(
        multiply(weight, one, x.size, activation="Gelu"), gelu, rtol=2e-7, atol=5e-7
    )


@every_set
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width"),
    [(1, 1, 1, 1), (7, 13, 5, 3), (50, 1030, 33, 70), (1001, 17, 64, 64)],
)
@pytest.mark.parametrize("masked", [False, True])
def test_attention(kernels, queries, keys, depth, width, masked):
    q, k, v = (
        rows_of(2, *shape, seed=i)
        for i, shape in enumerate([(queries, depth), (keys, depth), (keys, width)])
    )
    add = keep = None
    scores = 0.7 * q.astype(float) @ k.swapaxes(1, 2)
    if masked:
        add, keep = rows_of(2, queries, keys), rows_of(2, queries, keys, seed=9) > 0
        add[:, :, : keys * 2 // 3] = -np.inf
        scores = np.where(keep, scores, 0) + add
    for key in (k.swapaxes(1, 2), k.swapaxes(1, 2).copy()):
        out = np.empty((2, queries, width), np.float32)
        _native.attend(q, key, v, out, 0.7, add, keep, "", _native.ThreadPool(2), kernels)
        assert_close(out, softmax(scores, axis=-1) @ v, 1e-5)


def test_gather_reads_each_row_once_and_checks_indices(tmp_path):
    table = np.arange(35, dtype=np.uint8).reshape(7, 5)
    (tmp_path / "table").write_bytes(b"x" + table.tobytes())
    file, out = _native.File.open(bytes(tmp_path / "table")), np.empty((5, 5), np.uint8)
    _native.gather(file, 1, 7, np.array([6, 0, -1, 0, -7]), out)
    np.testing.assert_array_equal(out, table[[6, 0, 6, 0, 0]])
    assert file.bytes_read == 10
    for index in (7, -8):
        with pytest.raises(IndexError, match=f"index {index} is outside"):
            _native.gather(file, 1, 7, np.array([index]), out[:1])


@pytest.mark.parametrize("keep_open", [True, False])
def test_a_truncated_file_is_an_error(tmp_path, keep_open):
    path = tmp_path / "weights"
    path.write_bytes(bytes(100))
    file = _native.File.open(bytes(path), keep_open)
    with pytest.raises(ModelError, match="ends after 100"):
        file.read(2**64 - 1, 2)
    path.write_bytes(bytes(10))
    with pytest.raises(ModelError, match="truncated"):
        file.read(50, 10)
    with pytest.raises(ModelError, match="changed"):
        file.read(0, 10)


def test_pooled_buffers_never_overlap_and_idle_ones_obey_the_limit():
    pool, random, live = _native.BufferPool(), np.random.default_rng(0), {}
    pool.set_limit(2**20)
    for mark in range(250):
        live[mark] = pool.take(int(random.integers(1, 200_000)))
        live[mark][:] = mark
        if len(live) > 5:
            old = random.choice(list(live))
            assert (live.pop(old) == old).all()
    live.clear()
    assert 0 < pool.nbytes <= 2**20


@pytest.mark.parametrize("source", list("?bBhHiIqQfd"))
@pytest.mark.parametrize("target", list("?bHiQfd"))
@pytest.mark.parametrize("order", ["C", "F"])
def test_pack(source, target, order):
    values = np.random.default_rng(0).integers(0, 2 if "?" in (source, target) else 100, (2100, 19))
    dtype, data = np.dtype(target), values.astype(source, order=order)
    packer = _native.Packer(20, dtype.kind, dtype.itemsize, 24, np.inf, True, b"")
    packer.add(0, 19, [(data[:7], None, 0), (data[7:], None, 0)])
    packer.add(19, 1, [(data[::-1, 0], None, 0)])
    out = np.empty((2097, 20), dtype)
    assert packer.pack(3, out) == []
    np.testing.assert_array_equal(out, np.column_stack([values, values[::-1, 0]])[3:])


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 17, 9), (2, 49, 64), (0, 4, 4), (2, 0, 5)])
def test_transpose(shape):
    values = np.arange(np.prod(shape), dtype="f").reshape(shape)
    _native.transpose(values, out := np.empty(values.mT.shape, "f"))
    np.testing.assert_array_equal(out, values.mT)


def test_an_unfold_without_channels_returns_at_once():
    out = np.empty((1, 4, 4, 0), "f")
    assert (
        _native.unfold(np.empty((1, 4, 4, 0), "f"), out, (2**31, 2**31), (1, 1), (1, 1), (0, 0))
        is None
    )


@pytest.mark.parametrize("offset", [-1, 2**64, None])
def test_a_malformed_range_is_a_value_error(offset):
    with pytest.raises(ValueError, match="malformed"):
        _native.ReadAhead(((_native.File.of_bytes(b"abc"), offset, 1),), 1)


@every_set
def test_a_nan_of_any_payload_passes_through_gelu(tmp_path, kernels):
    left = np.full((1, 1), 2**31 - 1, np.int32).view(np.float32)
    weight = stored(tmp_path, np.ones((1, 40), "f"), kernels=kernels)
    assert np.isnan(multiply(weight, [left], 40, activation="Gelu")).all()


@pytest.mark.parametrize(
    ("kernels", "features"),
    [
        ("avx2", ["AVX2", "FMA3"]),
        ("avx512", ["AVX512_SKX"]),
        ("avx512vnni", ["AVX512_SKX", "AVX512VNNI"]),
        ("dotprod", ["ASIMDDP"]),
    ],
)
def test_the_instruction_sets_are_those_that_numpy_finds(kernels, features):
    found = np._core._multiarray_umath.__cpu_features__
    assert (kernels in _native.kernel_sets()) == all(found[each] for each in features)
