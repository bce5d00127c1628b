"""Pack the rows of some batches end to end, without their padding, and unpack the results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import Heads, Matrix, MatrixKind

_HIDDEN = -1e4  # what the oldest exporters add to the score of a key that is masked out


class TokenBatch(NamedTuple):
    arrays: dict[str, Array]
    rows: int
    length: int
    real: Array | None
    """A flag for each token that is computed, or None if all are."""

    @property
    def lengths(self) -> Array:
        return np.full(self.rows, self.length) if self.real is None else self.real.sum(axis=1)

    def mask(self, name: str) -> Array:
        """Give an attention mask the shape [rows, heads or 1, queries or 1, keys]."""
        mask = np.asarray(self.arrays[name], np.float32)
        _, heads, queries, _ = shape = (1,) * (4 - mask.ndim) + mask.shape
        if queries not in (1, self.length):
            raise ValueError(f"a mask of shape {mask.shape} does not fit {self.length} tokens")
        full = np.broadcast_to(mask, (shape[0], heads, queries, self.length))
        return np.broadcast_to(np.ascontiguousarray(full), (self.rows, *full.shape[1:]))


def without_padding(batch: TokenBatch, real: Array, layout: Layout) -> TokenBatch:
    """Padding is left out only where the model provably ignores it."""
    real = real != 0
    if real.shape != (batch.rows, batch.length) or real.all():
        return batch
    lengths = real.sum(axis=1)
    at_the_end = (real == (np.arange(batch.length) < lengths[:, None])).all() and lengths.all()
    if not at_the_end or any(
        (batch.arrays[position] >= lengths).any() for position in layout.positions
    ):
        return batch
    attentions = [each for each in layout.computed if each.kind == MatrixKind.ATTEND]
    for name, window in {(each.array, Heads(*each.sizes).window) for each in attentions}:
        if not name and not window:
            return batch
        if name and not _hides_padding(batch.mask(name), real, bool(window)):
            return batch
    return batch._replace(real=real)


def _hides_padding(mask: Array, real: Array, causal: bool) -> bool:
    seen, keys = mask > _HIDDEN, real[:, None, None, :]
    sees_real = seen[..., 0] if causal else (mask > _HIDDEN / 2).any(axis=3, where=keys)
    right = sees_real if causal else sees_real & ~seen.any(axis=3, where=~keys)
    return bool(right.all() if mask.shape[2] == 1 else (right | ~real[:, None, :]).all())


class Arena:
    """The memory of one run of a program."""

    def __init__(self, layout: Layout, batches: Sequence[TokenBatch]) -> None:
        self._layout, self._batches = layout, batches
        self.starts = np.cumsum([0, *np.concatenate([batch.lengths for batch in batches])])
        rows = np.cumsum([0, *(batch.rows for batch in batches)])
        self._first_rows = {False: rows.tolist(), True: self.starts[rows].tolist()}
        self.size = sum(layout.floats[level] * ends[-1] for level, ends in self._first_rows.items())

    def _matrix_rows(self, memory: Array, matrix: Matrix, batch: int) -> Array:
        firsts, layout = self._first_rows[matrix.per_token], self._layout
        start = 0 if matrix.per_token else layout.floats[True] * self._first_rows[True][-1]
        start += layout.places[matrix] * firsts[-1]
        ends = (start + first * matrix.width for first in firsts[batch : batch + 2])
        return memory[slice(*ends)].reshape(-1, matrix.width)

    def fill(self, memory: Array) -> None:
        for number, batch in enumerate(self._batches):
            for entry in self._layout.entries:
                matrix_rows, values = (
                    self._matrix_rows(memory, entry, number),
                    batch.arrays[entry.array],
                )
                shape = (batch.rows, *[batch.length] * entry.per_token, entry.width)
                if entry.per_token and batch.real is not None:
                    matrix_rows[...] = np.broadcast_to(values, shape)[batch.real]
                else:
                    matrix_rows.reshape(shape)[...] = values

    def positions(self) -> list[Array]:
        """A row without a real token has the position -1, and its result is replaced later."""
        joined = (
            np.concatenate([b.arrays[name] for b in self._batches])
            for name in self._layout.positions
        )
        return [np.maximum(each, 0) for each in joined]

    def unpack(self, memory: Array, matrix: Matrix, number: int, out: Array) -> None:
        matrix_rows, real = self._matrix_rows(memory, matrix, number), self._batches[number].real
        if matrix.per_token and real is not None:
            out[real], out[~real] = matrix_rows, 0
        else:
            out[...] = matrix_rows.reshape(out.shape)


def blank_empty_rows(out: Array, positions: Sequence[str], arrays: Mapping[str, Array]) -> None:
    for position in positions:
        out[arrays[position] < 0] = np.nan
