"""Scaled dot-product attention, in memory that is linear in the sequence length."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxtransform import _native
from onnxtransform._backends.footprint import TensorSizes
from onnxtransform._backends.stream.masks import MaskProgram, block
from onnxtransform._backends.stream.native_op import NativeOp
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._model import graph as g

_MASK_BLOCK_ELEMENTS = 2**19
_SCRATCH_BYTES = 4 * 4 * _MASK_BLOCK_ELEMENTS

Mask = tuple[Array | None, Array | None]
"""What to add to the scaled scores, and which of them to keep; the others count as 0."""


@dataclass(frozen=True)
class Edit:
    """One thing that the graph does to the scores before the softmax."""

    scale: float = 1.0
    add: str | None = None
    condition: str | None = None
    """Scores stay where this equals ``keep_where``, and become ``fill`` elsewhere."""
    keep_where: bool = True
    fill: str | None = None


class _Attention(NativeOp):
    name, dtype = "Attention", FLOAT32

    def flops(self, sizes: TensorSizes) -> Array:
        keys = (sizes.sample[self.inputs[2]].shape or (1, 1))[-2:][0]
        return sizes.total(self.node.output) * keys

    def scratch_bytes(self, sizes: TensorSizes) -> Array:
        keys = (sizes.sample[self.inputs[2]].shape or (MIB, 1))[-2:][0]
        # The operands may need a contiguous copy. Masks come in blocks, or whole if small.
        return np.array([min(_SCRATCH_BYTES, 128 * keys * keys), 0]) + sizes.total(self.node.output)


class AttentionPattern(_Attention):
    """MatMul, edits of the scores, Softmax and MatMul."""

    def __init__(
        self,
        node: onnx.NodeProto,
        operands: list[str],
        edits: list[Edit],
        masks: MaskProgram,
        nan_to_zero: bool,
    ) -> None:
        self.node, self.inputs = node, [*operands, *masks.inputs]
        self._edits, self._masks, self._nan_to_zero = edits, masks, nan_to_zero

    def run(self, inputs: list[Any], pool: _native.ThreadPool) -> Array:
        query, key, value, *leaves = inputs
        parts = self._masks.run(leaves, slice(0, 1))
        names = [name for e in self._edits for name in (e.add, e.condition, e.fill) if name]
        shape = np.broadcast_shapes((query.shape[-2], 1), *(parts[name].shape for name in names))
        scale = math.prod(edit.scale for edit in self._edits)

        def mask(queries: slice) -> Mask:
            return self._mask(leaves, queries)

        return attend(query, key, value, scale, mask, shape, self._nan_to_zero, pool)

    def _mask(self, leaves: list[Any], queries: slice) -> Mask:
        parts = self._masks.run(leaves, queries)
        add: Any = None
        keep: Any = None
        with np.errstate(over="ignore"):
            for edit in self._edits:
                if edit.add:
                    add = parts[edit.add].values if add is None else add + parts[edit.add].values
                elif edit.condition and edit.fill:
                    kept = parts[edit.condition].values == edit.keep_where
                    add = np.where(
                        kept, np.float32(0) if add is None else add, parts[edit.fill].values
                    )
                    keep = kept if keep is None else keep & kept
                elif add is not None:
                    add = add * np.float32(edit.scale)
        return add, keep


class AttentionOperator(_Attention):
    """ONNX's Attention, without a cache or a soft cap."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.node, self.inputs = node, list(filter(None, node.input))

    def run(self, inputs: list[Any], pool: _native.ThreadPool) -> Array:
        query, key, value, *given = inputs
        merged = query.ndim == 3
        if merged:
            counts = [g.attribute(self.node, f"{n}_num_heads") for n in ("q", "kv", "kv")]
            query, key, value = (
                x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)
                for x, heads in zip((query, key, value), counts, strict=True)
            )
        batch, heads, length, depth = query.shape
        groups, keys = key.shape[1:3]
        # Query heads that share a key head get an axis of their own, along which keys broadcast.
        grouped = (batch, groups, heads // groups, length)
        masks = [m.reshape((1,) * (4 - m.ndim) + m.shape) for m in given]
        masks = [
            m.reshape(len(m), *(grouped[1:3] if m.shape[1] > 1 else (1, 1)), *m.shape[2:])
            for m in masks
        ]

        def mask(queries: slice) -> Mask:
            add: Any = None
            for each in masks:
                add = block(each, queries)
                if add.dtype == bool:
                    add = np.where(add, np.float32(0), np.float32(-np.inf))
            if g.attribute(self.node, "is_causal"):
                seen = np.arange(keys) <= np.arange(length)[queries, None]
                add = np.where(seen, np.float32(0) if add is None else add, np.float32(-np.inf))
            return add, None

        out = attend(
            query.reshape(*grouped, depth),
            key[:, :, None].swapaxes(-1, -2),
            value[:, :, None],
            g.attribute(self.node, "scale", depth**-0.5),
            mask,
            np.broadcast_shapes((length, 1), *(each.shape for each in masks)),
            True,
            pool,
        ).reshape(batch, heads, length, -1)
        return out.transpose(0, 2, 1, 3).reshape(batch, length, -1) if merged else out


def attend(
    query: Array,
    key: Array,
    value: Array,
    scale: float,
    mask: Callable[[slice], Mask],
    mask_shape: tuple[int, ...],
    nan_to_zero: bool,
    pool: _native.ThreadPool,
) -> Array:
    heads = np.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2], mask_shape[:-2])
    queries, keys = mask_shape[-2], key.shape[-1]
    query = np.broadcast_to(query, (*heads, queries, query.shape[-1]))
    key, value = (np.broadcast_to(x, (*heads, *x.shape[-2:])) for x in (key, value))
    out = np.zeros((*heads, queries, value.shape[-1]), np.float32)
    if keys == 0:
        return out
    step = max(_MASK_BLOCK_ELEMENTS // max(math.prod(mask_shape[:-2]) * keys, 1), 2)
    start = 0
    while start < queries:
        rows = slice(start, min(start + step, queries))
        add, keep = mask(rows)
        if start == 0 and all(
            each is None or np.shape(each)[-2:-1] in ((), (1,)) for each in (add, keep)
        ):
            rows = slice(0, queries)  # the mask is the same for every query
        shape = (*heads, rows.stop - start, keys)
        add, keep = (None if each is None else np.broadcast_to(each, shape) for each in (add, keep))
        part = out[..., rows, :]
        _native.attend(query[..., rows, :], key, value, part, scale, add, keep, nan_to_zero, pool)
        start = rows.stop
    return out
