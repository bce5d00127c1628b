"""Attention to a paged cache, on every kernel set, against NumPy in float64 and against itself."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax

from onnxtransform import _native
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import CAUSAL, Matrix, MatrixKind
from tests.helpers import assert_close, rows_of

pytestmark = pytest.mark.parametrize("kernels", _native.kernel_sets())
PAGES, TOKENS, NONE = 40, 150, np.zeros(0, np.int64)


@dataclass
class Attention:
    """Three sequences of ``TOKENS`` tokens. A window of 0 attends to them all, as to a source."""

    kernels: str
    heads: int = 6
    key_heads: int = 2
    depth: int = 64
    width: int = 64
    window: int = CAUSAL
    has_bias: bool = False
    threads: int = 1
    seed: int = 0

    def __post_init__(self):
        widths = np.multiply([self.heads, self.key_heads], self.depth).tolist()
        widths.append(self.key_heads * self.width)
        self.values = [
            rows_of(3 * TOKENS, n, seed=i).reshape(3, -1, n) for i, n in enumerate(widths)
        ]
        self.bias = rows_of(self.heads, TOKENS, seed=5) * self.has_bias
        self.entries = [Matrix(MatrixKind.ENTRY, (), each, 1) for each in widths]
        query, key, value = (each.whole for each in self.entries)
        store = Matrix(MatrixKind.STORE, (key, value), 1, 1, (self.key_heads, 3))
        sizes = self.heads, self.key_heads, 3, self.window, 0, self.has_bias, False
        shape = self.heads * self.width, 1, sizes, self.depth**-0.5
        self.result = Matrix(MatrixKind.RECALL, (query, store.whole), *shape)
        self.layout = Layout([self.result])
        self.program = _native.TokenProgram(
            self.layout.instructions(), [], self.layout.floats, self.kernels
        )
        self.memory = np.full((PAGES, 16 * (3 + widths[1] + widths[2])), np.nan, np.float32)
        pages = np.random.default_rng(self.seed).permutation(PAGES)
        self.table = pages[:30].reshape(3, 10).astype(np.int32)
        self.pool = _native.ThreadPool(self.threads)

    def run(self, *chunks):
        """Each chunk is a sequence and a range of its positions."""
        slots = np.concatenate([np.full(len(span), slot) for slot, span in chunks])
        positions, count = np.concatenate([span for _, span in chunks]), len(slots)
        arena = np.full(count * self.layout.floats[1], np.nan, np.float32)

        def rows(matrix):
            start = self.layout.places[matrix] * count
            return arena[start : start + count * matrix.width].reshape(count, -1)

        for entry, values in zip(self.entries, self.values, strict=True):
            rows(entry)[:] = values[slots % 3, np.clip(positions, 0, TOKENS - 1)]
        cache = self.memory, self.table
        cached = _native.Pass(cache, cache, slots, positions, NONE, np.full(3, TOKENS), [self.bias])
        starts = [np.array([0, 1]), np.array([0, count])]
        self.program.run(arena, starts, [], [], self.pool, cached=cached)
        return rows(self.result)

    def expected(self, slot):
        counts = self.heads, self.key_heads, self.key_heads
        query, key, value = (
            each[slot]
            .astype(float)
            .reshape(TOKENS, n, -1)
            .swapaxes(0, 1)
            .repeat(self.heads // n, 0)
            for each, n in zip(self.values, counts, strict=True)
        )
        back = np.arange(TOKENS)[:, None] - np.arange(TOKENS)
        scores = query @ key.swapaxes(1, 2) * self.depth**-0.5 + self.bias[:, back]
        if self.window:
            scores = np.where((back >= 0) & (back < self.window), scores, -np.inf)
        return (softmax(scores, -1) @ value).swapaxes(0, 1).reshape(TOKENS, -1)


FORMS = {
    "grouped heads": {},
    "odd sizes": {"heads": 3, "key_heads": 3, "depth": 5, "width": 7},
    "wide values": {"heads": 2, "key_heads": 1, "depth": 16, "width": 83},
    "more heads than a task takes": {"heads": 50, "key_heads": 1, "depth": 4, "width": 4},
    "a window": {"window": 37, "depth": 8},
    "a window of two": {"window": 2, "heads": 2, "depth": 8},
    "a bias by distance": {"has_bias": True, "depth": 8},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_cut_threads_and_pages_give_the_same_bits_of_attention(kernels, form):
    whole = Attention(kernels, **FORMS[form])
    expected = whole.run((1, range(TOKENS)))
    assert_close(expected, whole.expected(1), 1e-5)
    cut, found = Attention(kernels, **FORMS[form], threads=3, seed=1), []
    ends = [0, 1, 2, 15, 16, 17, 63, 64, 65, 66, 131, 132, TOKENS]
    for span in map(range, ends, ends[1:]):
        found.append(cut.run((0, span), (1, span), (2, span))[len(span) : 2 * len(span)])
    np.testing.assert_array_equal(np.concatenate(found), expected)


@pytest.mark.parametrize("window", [CAUSAL, 70])
def test_sequences_that_share_pages_get_the_bits_that_they_get_alone(kernels, window):
    alone, sharing = (Attention(kernels, window=window, depth=8) for _ in range(2))
    for values in alone.values + sharing.values:
        values[1:, :80] = values[0, :80]
    expected = [alone.run((slot, range(TOKENS))) for slot in range(3)]
    sharing.table[1:, :5] = sharing.table[0, :5]
    sharing.run((0, range(80)))
    for span in (range(80, 81), range(81, 140), range(140, 141)):
        found = sharing.run(*((slot, span) for slot in range(3)))
        np.testing.assert_array_equal(found, np.concatenate([each[span] for each in expected]))


def test_a_later_token_that_is_not_a_number_leaves_the_earlier_ones_alone(kernels):
    attention = Attention(kernels, heads=2, depth=8)
    expected = attention.run((0, range(20))).copy()
    attention.values[1][0, 19] = attention.values[2][0, 19] = np.nan
    found = attention.run((0, range(20)))
    np.testing.assert_array_equal(found[:19], expected[:19])
    assert np.isnan(found[19]).all()


def test_a_query_sees_all_of_its_source(kernels):
    attention = Attention(kernels, window=0, depth=8)
    found = attention.run((2, range(TOKENS)), (0, range(TOKENS)))
    assert_close(found, np.concatenate([attention.expected(2), attention.expected(0)]), 1e-5)


@pytest.mark.parametrize(
    "chunk", [(3, range(1)), (0, range(-1, 1)), (0, range(160, 161)), (1, [17])]
)
def test_a_token_without_its_pages_is_refused(kernels, chunk):
    attention = Attention(kernels, depth=4, width=4)
    attention.table[1, 0] = -1
    with pytest.raises(ValueError, match="does not fit the cache"):
        attention.run(chunk)
