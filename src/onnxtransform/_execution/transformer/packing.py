"""Pack the rows of some batches end to end, without their padding, and unpack the results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.matrices import Heads, Matrix, MatrixKind

HIDDEN = -1e4  # what the oldest exporters add to the score of a key that is masked out


class TokenBatch(NamedTuple):
    arrays: dict[str, Array]
    shapes: list[tuple[int, ...]]
    """The rows for level 0, and the rows and the padded length for each further level.

    A table that all rows share counts as the tokens of the first row.
    """
    real: dict[int, Array]
    """A flag for each token that is computed, on the levels whose padding is left out."""

    def lengths(self, level: int) -> Array:
        if level in self.real:
            return np.asarray(self.real[level].sum(axis=1))
        rows, length = self.shapes[level] if level else (*self.shapes[0], 1)
        return np.where(np.arange(*self.shapes[0]) < rows, length, 0)


def fitted_mask(mask: Array, queries: tuple[int, int], keys: tuple[int, int]) -> Array:
    """Give an attention mask the shape [rows, heads or 1, queries or 1, keys]."""
    mask = np.asarray(mask, np.float32)
    shape = (1,) * (4 - mask.ndim) + mask.shape
    if shape[2] not in (1, queries[1]) or shape[3] not in (1, keys[1]):
        raise ValueError(
            f"a mask of shape {mask.shape} does not fit {queries[1]} queries and {keys[1]} keys"
        )
    full = np.broadcast_to(mask, (*shape[:3], keys[1]))
    # Exporters repeat a padding mask for each query, and attention is faster with a single row.
    first, last = full[:, :, :1], full[:, :, -1:]
    if shape[2] > 1 and (first == last).all() and (first == full).all():
        full = first.copy()
    return np.broadcast_to(np.ascontiguousarray(full), (keys[0], *full.shape[1:]))


def without_padding(
    batch: TokenBatch, paddings: Mapping[int, Array], layout: Layout, queries: Mapping[str, int]
) -> TokenBatch:
    """Padding is left out only where the model provably ignores it.

    ``paddings`` is 0 at each level's padding. ``queries`` has the level of each mask's queries.
    """
    flags = {level: each != 0 for level, each in paddings.items()}
    real = {n: each for n, each in flags.items() if _pads_the_end(each, batch.shapes[n])}
    for matrix in layout.poolings:
        level = matrix.inputs[0].matrix.level
        if level in real and _pools_padding(matrix, real[level], batch.arrays):
            del real[level]
    attentions = {
        (each.array, each.inputs[1].matrix.level, bool(Heads(*each.sizes[:4]).window))
        for each in layout.attentions
    }
    # Padding that is computed after all has queries, which may see the padding of another level.
    while seen := {
        level
        for name, level, causal in attentions
        if level in real
        and not _hides_padding(
            batch.arrays.get(name), real[level], real.get(queries.get(name, 0)), causal
        )
    }:
        real = {level: each for level, each in real.items() if level not in seen}
    return batch._replace(real=real)


def _pads_the_end(real: Array, shape: tuple[int, ...]) -> bool:
    if real.shape != shape or real.all():
        return False
    lengths = real.sum(axis=1)
    return bool((real == (np.arange(shape[1]) < lengths[:, None])).all() and lengths.all())


def _pools_padding(matrix: Matrix, real: Array, arrays: Mapping[str, Array]) -> bool:
    if matrix.kind == MatrixKind.GATHER:
        return bool((arrays[matrix.position] >= real.sum(axis=1)).any())
    weights = np.broadcast_to(arrays[matrix.inputs[1].matrix.array], (*real.shape, 1))
    return bool(weights[~real].any())


def _hides_padding(mask: Array | None, keys: Array, queries: Array | None, causal: bool) -> bool:
    if mask is None:
        return causal
    seen, keys = mask > HIDDEN, keys[:, None, None, :]
    sees_real = seen[..., 0] if causal else (mask > HIDDEN / 2).any(axis=3, where=keys)
    right = sees_real if causal else sees_real & ~seen.any(axis=3, where=~keys)
    return bool((right if queries is None else right | ~queries[:, None, :]).all())


class Arena:
    """The memory of one run of a program."""

    def __init__(self, layout: Layout, batches: Sequence[TokenBatch]) -> None:
        self._layout, self._batches = layout, batches
        self.starts = [
            np.cumsum(np.concatenate([[0], *(batch.lengths(level) for batch in batches)]))
            for level in range(len(layout.floats))
        ]
        rows = np.cumsum([0, *(batch.shapes[0][0] for batch in batches)])
        self._first_rows = [starts[rows].tolist() for starts in self.starts]
        sizes = np.multiply(layout.floats, [firsts[-1] for firsts in self._first_rows])
        *self._level_starts, self.size = np.cumsum([0, *sizes]).tolist()

    def _matrix_rows(self, memory: Array, matrix: Matrix, batch: int) -> Array:
        firsts = self._first_rows[matrix.level]
        start = self._level_starts[matrix.level] + self._layout.places[matrix] * firsts[-1]
        ends = (start + first * matrix.width for first in firsts[batch : batch + 2])
        return memory[slice(*ends)].reshape(-1, matrix.width)

    def fill(self, memory: Array) -> None:
        for number, batch in enumerate(self._batches):
            for entry in self._layout.entries:
                matrix_rows = self._matrix_rows(memory, entry, number)
                values, shape = batch.arrays[entry.array], (*batch.shapes[entry.level], entry.width)
                if entry.level in batch.real:
                    matrix_rows[...] = np.broadcast_to(values, shape)[batch.real[entry.level]]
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
        matrix_rows = self._matrix_rows(memory, matrix, number)
        if (real := self._batches[number].real.get(matrix.level)) is not None:
            out[real], out[~real] = matrix_rows, 0
        else:
            out[...] = matrix_rows.reshape(out.shape)


def blank_empty_rows(out: Array, positions: Sequence[str], arrays: Mapping[str, Array]) -> None:
    for position in positions:
        out[arrays[position] < 0] = np.nan
