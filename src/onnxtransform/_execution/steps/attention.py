"""Scaled dot-product attention, in memory that is linear in the sequence length."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.step import Cost
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.masks import MaskProgram, block
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

_MASK_BLOCK_ELEMENTS = 2**19
_TILE_QUERIES, _TILE_KEYS = 48, 512  # as in native/ops/attention.cpp

Mask = tuple[Array | None, Array | None]
"""The term to add to the scaled scores, and a mask of those to keep. The rest count as 0."""


@dataclass(frozen=True)
class ScoreEdit:
    """One thing that the graph does to the scores before the softmax."""

    scale: float = 1.0
    add: str | None = None
    condition: str | None = None
    """Scores stay where this equals ``keep_where``, and become ``fill`` elsewhere."""
    keep_where: bool = True
    fill: str | None = None


@dataclass(frozen=True)
class Operand:
    """A value that is reshaped and then transposed on its way in. Here both are only views."""

    name: str
    shape: str | None = None
    axes: tuple[int, ...] | None = None

    def view(self, values: dict[str, Any]) -> Array:
        value: Array = values[self.name]
        if self.shape:
            sizes = values[self.shape].tolist()
            value = value.reshape([size or value.shape[axis] for axis, size in enumerate(sizes)])
        return value.transpose(self.axes) if self.axes else value


class _Attention(NativeStep[None]):
    name = "Attention"
    threaded = True

    _values: str
    """The tensor of shape [..., keys, width]."""
    _masked: bool

    def _keys(self, sizes: BatchSizes) -> int:
        return (sizes[self._values].shape or (1024, 1))[-2]

    def flops(self, sizes: BatchSizes) -> Amount:
        return sizes.total(*self.outputs) * self._keys(sizes)

    def cost(self, sizes: BatchSizes) -> Cost:
        # The kernel holds a tile each of keys, values and scores.
        width = (sizes[self._values].shape or (_TILE_QUERIES,))[-1] or _TILE_QUERIES
        floats = min(self._keys(sizes), _TILE_KEYS) * (2 * width + _TILE_QUERIES)
        return replace(super().cost(sizes), pool_scratch=4 * floats)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        # A few float arrays for one block of the mask, or for all of a small mask.
        elements = min(_MASK_BLOCK_ELEMENTS, 8 * self._keys(sizes) ** 2)
        return Amount(16 * elements * self._masked)


class AttentionPattern(_Attention):
    """MatMul, edits of the scores, Softmax, MatMul (which is ``node``), and maybe a Transpose."""

    def __init__(
        self,
        node: Node,
        operands: list[Operand],
        edits: list[ScoreEdit],
        masks: MaskProgram,
        nan_to_zero: bool,
        transpose: Node | None,
    ) -> None:
        self.node, self.outputs, self._values = node, (transpose or node).outputs, node.inputs[1]
        needed = [name for each in operands for name in (each.name, each.shape) if name]
        self.inputs = tuple(dict.fromkeys([*needed, *masks.inputs]))
        self._operands, self._edits, self._masks = operands, edits, masks
        self._masked = any(edit.add or edit.condition for edit in edits)
        self._zero_for = "nan" if nan_to_zero else ""
        self._out_axes = tuple(transpose.attribute("perm")) if transpose else None

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        values = dict(zip(self.inputs, inputs, strict=True))
        query, key, value = (operand.view(values) for operand in self._operands)
        leaves = [values[name] for name in self._masks.inputs]
        parts = self._masks.run(leaves, slice(0, 1))
        names = [name for e in self._edits for name in (e.add, e.condition, e.fill) if name]
        shape = np.broadcast_shapes((query.shape[-2], 1), *(parts[name].shape for name in names))
        scale = math.prod(edit.scale for edit in self._edits)

        def mask(queries: slice) -> Mask:
            return self._mask(leaves, queries)

        return attend(query, key, value, scale, mask, shape, self._zero_for, self._out_axes, work)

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
        return add, keep


class AttentionOperator(_Attention):
    """ONNX's Attention, without a cache, a window or a soft cap."""

    def __init__(self, node: Node, pads_mask: bool) -> None:
        self._pads_mask = pads_mask
        self.node, self.inputs, self.outputs = node, tuple(filter(None, node.inputs)), node.writes
        self._values, self._masked = node.inputs[2], True

    def _for_all_keys(self, mask: Array, keys: int) -> Array:
        """Since opset 24, the keys past the end of a mask are hidden."""
        if mask.shape[-1] == keys:
            return mask
        if not self._pads_mask or mask.shape[-1] > keys:
            raise ValueError(f"the mask has {mask.shape[-1]} entries for {keys} keys")
        hidden = False if mask.dtype == bool else -np.inf
        return np.pad(mask, [(0, 0)] * 3 + [(0, keys - mask.shape[-1])], constant_values=hidden)

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        query, key, value, *given = inputs
        merged = query.ndim == 3
        if merged:
            counts = [self.node.attribute(f"{n}_num_heads") for n in ("q", "kv", "kv")]
            query, key, value = (
                x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)
                for x, heads in zip((query, key, value), counts, strict=True)
            )
        batch, heads, length, depth = query.shape
        groups, keys = key.shape[1:3]
        # Query heads that share a key head get an axis of their own, along which keys broadcast.
        grouped = (batch, groups, heads // groups, length)
        masks = [self._for_all_keys(m.reshape((1,) * (4 - m.ndim) + m.shape), keys) for m in given]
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
                else:  # for ONNX Runtime, the lowest float masks a key as fully as -inf does
                    add = np.where(add == np.finfo(np.float32).min, np.float32(-np.inf), add)
            if self.node.attribute("is_causal") == 1:
                seen = np.arange(keys) <= np.arange(length)[queries, None]
                add = np.where(seen, np.float32(0) if add is None else add, np.float32(-np.inf))
            return add, None

        out = attend(
            query.reshape(*grouped, depth),
            key[:, :, None].swapaxes(-1, -2),
            value[:, :, None],
            self.node.attribute("scale", depth**-0.5),
            mask,
            np.broadcast_shapes((length, 1), *(each.shape for each in masks)),
            "masked",
            (0, 3, 1, 2, 4) if merged else None,
            work,
        )
        return out.reshape(batch, length, -1) if merged else out.reshape(batch, heads, length, -1)


def attend(
    query: Array,
    key: Array,
    value: Array,
    scale: float,
    mask: Callable[[slice], Mask],
    mask_shape: tuple[int, ...],
    zero_for: str,
    out_axes: tuple[int, ...] | None,
    work: Workspace,
) -> Array:
    """The result is contiguous, and transposed by ``out_axes``, which leave the last in place."""
    query, value = (x if x.strides[-1] == 4 else x.copy() for x in (query, value))
    key = key if 4 in key.strides[-2:] else key.copy()
    heads = np.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2], mask_shape[:-2])
    queries, keys = mask_shape[-2], key.shape[-1]
    query = np.broadcast_to(query, (*heads, queries, query.shape[-1]))
    key, value = (np.broadcast_to(x, (*heads, *x.shape[-2:])) for x in (key, value))
    sizes = (*heads, queries, value.shape[-1])
    axes = out_axes or tuple(range(len(sizes)))
    result = work.memory.empty(tuple(sizes[axis] for axis in axes), np.float32)
    out = result.transpose(np.argsort(axes))
    if keys == 0:
        result[...] = 0
        return result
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
        _native.attend(query[..., rows, :], key, value, part, scale, add, keep, zero_for, work.pool)
        start = rows.stop
    return result
