"""1-D convolutions, one after another, computed for a short span of time at once.

The first layers of a speech model make a hundred times more numbers than they are fed, or than the
last one gives. So a span goes through all layers, and its tensors stay small enough for the cache.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.scheduler.step import FileRange, Setup, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.steps.weight_matmul import HOLD_RATE, TILE_RATE
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes
from onnxtransform._model.weights import Weight, in_memory

_SPAN_BYTES = 6 * MIB  # for the largest matrix of a span
_MEASURED_AT_ONCE = 2**15  # elements of patches
_Kernels = list[list[_native.MatMul]]


class TimeNorm(NamedTuple):
    """Each channel is normalized over time, and then scaled and shifted."""

    scale: Array
    shift: Array
    epsilon: float
    weight: Array
    """This is the weight of the convolution before it, with a row for each channel."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    weight: Weight
    """Its axes are the output's channels, a group's input channels and the kernel's taps."""
    bias: Array | None
    stride: int
    groups: int
    pads: tuple[int, int]
    activation: str = ""

    @property
    def taps(self) -> int:
        return self.weight.shape[2]

    @property
    def depth(self) -> int:
        return self.weight.shape[1] * self.taps

    @property
    def columns(self) -> int:
        """The number of channels that one group gives."""
        return self.weight.shape[0] // self.groups

    def output_length(self, length: int) -> int:
        return (length + sum(self.pads) - self.taps) // self.stride + 1

    def input_length(self, length: int) -> int:
        return (length - 1) * self.stride + self.taps

    def kernels(self) -> list[_native.MatMul]:
        weight, shape = self.weight, (self.columns, self.depth)
        offsets = range(weight.offset, weight.offset + weight.length, weight.length // self.groups)
        return [
            _native.MatMul(weight.file, at, *shape, weight.element_type, True) for at in offsets
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class SignalConvs(NativeStep[_Kernels]):
    """Only a lone layer may have groups or padding."""

    name = "Conv1d"
    threaded = True

    node: Node
    inputs: tuple[str]
    outputs: tuple[str]
    layers: tuple[Layer, ...]
    norm: TimeNorm | None = None
    """This follows the first layer, which then has one input channel."""

    @property
    def ranges(self) -> list[FileRange]:  # type: ignore[override]
        weights = (layer.weight for layer in self.layers)
        return [(weight.file, weight.offset, weight.length) for weight in weights]

    def weights(self) -> Weights:
        length = sum(layer.weight.length for layer in self.layers)
        held = sum(kernel.held_bytes for layer in self.layers for kernel in layer.kernels())
        whole = Weights(held=held, seconds=length / HOLD_RATE, pooled=True)
        if self.layers[1:]:  # their spans are short, and each would read all weights again
            return whole
        return replace(whole, tile_bytes=_native.SLAB_BYTES, tile_seconds=length / TILE_RATE)

    def flops(self, sizes: BatchSizes) -> Amount:
        lengths = zip(self.layers, self._lengths(self._span), strict=True)
        products = sum(length * math.prod(layer.weight.shape) for layer, length in lengths)
        outputs = self._span * self.layers[-1].weight.shape[0]
        return sizes.total(*self.outputs) * (2 * products / outputs / FLOAT32.itemsize)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        shape = sizes[self.outputs[0]].shape
        span = min(self._span, (shape and shape[-1]) or self._span)
        return Amount(sum(self._scratch_floats(span)) * FLOAT32.itemsize)

    def _lengths(self, span: int) -> list[int]:
        """Give the positions that each layer computes, for so many of the last one."""
        lengths = [span]
        for layer in self.layers[:0:-1]:
            lengths.append(layer.input_length(lengths[-1]))
        return lengths[::-1]

    def _scratch_floats(self, span: int) -> tuple[int, int]:
        """One buffer holds a layer's patches. Another holds its input, and then its result."""
        pairs = list(zip(self.layers, self._lengths(span), strict=True))
        first, length = pairs[0]
        fed = first.input_length(length) * first.weight.shape[1]
        return (
            max(layer.depth * length for layer, length in pairs),
            max(fed, *(layer.columns * length for layer, length in pairs)),
        )

    @property
    def _span(self) -> int:
        """The last layer computes this many positions at once."""
        growth = max(self._scratch_floats(2)) - max(self._scratch_floats(1))
        return max(_SPAN_BYTES // FLOAT32.itemsize // max(growth, 1), 1)

    def load(self, setup: Setup, work: Workspace) -> _Kernels:
        kernels = [layer.kernels() for layer in self.layers]
        return kernels if setup.tiled else [[_held(k, work) for k in own] for own in kernels]

    def compute(self, loaded: _Kernels, inputs: list[Any], work: Workspace) -> Array:
        signals, first = inputs[0], self.layers[0]
        if signals.ndim != 3 or signals.shape[1] != first.weight.shape[1] * first.groups:
            raise ValueError(f"shape {signals.shape} does not have the weight's channels")
        length = signals.shape[2]
        for layer in self.layers:
            if (length := layer.output_length(length)) < 1:
                raise ValueError(f"shape {signals.shape} is smaller than the kernel")
        out = work.memory.empty((len(signals), self.layers[-1].weight.shape[0], length), FLOAT32)
        span = math.ceil(length / math.ceil(length / self._span))
        buffers = [work.memory.aligned(count) for count in self._scratch_floats(span)]
        for signal, result in zip(signals, out, strict=True):
            parts = zip(np.split(signal, first.groups), np.split(result, first.groups), strict=True)
            for group, (own, target) in enumerate(parts):
                products = [
                    _Product(layer, kernels[group], _part(layer.bias, group, layer.columns))
                    for layer, kernels in zip(self.layers, loaded, strict=True)
                ]
                if self.norm:
                    products[0] = _normalizing(first, self.norm, own[0], work)
                for start in range(0, length, span):
                    part = target[:, start : start + span]
                    part[...] = self._through(products, own, start, part.shape[1], buffers, work).T
        return out

    def _through(
        self,
        products: list["_Product"],
        signal: Array,
        start: int,
        count: int,
        buffers: list[Array],
        work: Workspace,
    ) -> Array:
        """Give ``count`` positions of the result from ``start`` on, with the channels last."""
        first, lengths = self.layers[0], self._lengths(count)
        start = start * math.prod(layer.stride for layer in self.layers) - first.pads[0]
        before, stop = max(-start, 0), start + first.input_length(lengths[0])
        taken = signal[:, start + before : max(stop, 0)].T
        values = _matrix(buffers[1], *taken.shape)
        values[...] = taken
        for (layer, kernel, bias, mean), length in zip(products, lengths, strict=True):
            patches = _matrix(buffers[0], length, layer.depth)
            window = (layer.taps, 1), (layer.stride, 1), (1, 1), (before, 0)
            _native.unfold(values[None, :, None], patches[None, :, None], *window, work.pool)
            if mean is not None:
                patches -= mean
            values, before = _matrix(buffers[1], length, layer.columns), 0
            kernel.multiply([patches], [values], bias, work.pool, layer.activation)
        return values


class _Product(NamedTuple):
    """What one layer does with the patches of one group."""

    layer: Layer
    kernel: _native.MatMul
    bias: Array | None
    mean: Array | None = None
    """This is first subtracted from each patch."""


def _normalizing(layer: Layer, norm: TimeNorm, signal: Array, work: Workspace) -> _Product:
    """Fold the norm into the weight. A channel's variance follows from the patches' covariance."""
    patches = sliding_window_view(signal, layer.taps)[:: layer.stride]
    mean, covariance = patches.mean(axis=0, dtype=np.float64), np.zeros((layer.taps, layer.taps))
    step = max(_MEASURED_AT_ONCE // layer.taps, 1)
    with np.errstate(all="ignore"):  # an infinite sample gives NaN, as in ONNX Runtime
        for start in range(0, len(patches), step):
            centred = np.subtract(patches[start : start + step].T, mean[:, None], order="C")
            covariance += np.einsum("it,jt->ij", centred, centred)
        variance = np.einsum("ci,ij,cj->c", norm.weight, covariance / len(patches), norm.weight)
        factors = norm.scale / np.sqrt(np.maximum(variance, 0) + norm.epsilon)
        weight = (norm.weight * factors[:, None]).astype(FLOAT32)
    (kernel,) = replace(layer, weight=in_memory(weight[:, None])).kernels()
    return _Product(layer, _held(kernel, work), norm.shift, mean.astype(FLOAT32))


def _held(kernel: _native.MatMul, work: Workspace) -> _native.MatMul:
    kernel.hold(work.memory.empty((kernel.held_bytes // FLOAT32.itemsize,), FLOAT32), work.pool)
    return kernel


def _matrix(buffer: Array, rows: int, columns: int) -> Array:
    return buffer[: rows * columns].reshape(rows, columns)


def _part(bias: Array | None, group: int, size: int) -> Array | None:
    return None if bias is None else bias[group * size : (group + 1) * size]
