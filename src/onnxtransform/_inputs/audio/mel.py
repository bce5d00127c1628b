"""Compute the log-mel spectrogram that Whisper takes, from a stream of samples.

Frames are computed in doubles, in blocks at fixed places, and without BLAS. So their bits depend on
the recording alone.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxtransform._core.types import Array

_BLOCK_FRAMES = 100  # whose intermediate results stay in the processor's cache
_LEAST_POWER = 1e-10
_DECADES = 8
"""Every power is raised to within so many decades of the recording's greatest."""
_TOP_HERTZ = 8000
# Slaney's scale is linear below this knee, and logarithmic above it.
_KNEE_HERTZ, _KNEE_MEL, _LOG_HERTZ_PER_MEL = 1000, 15, np.log(6.4) / 27


class Mel(NamedTuple):
    """The settings of a ``WhisperFeatureExtractor``. The last three count samples."""

    rate: int
    bins: int
    fft: int
    hop: int
    window: int
    """The model takes this much at once, and a shorter recording is padded to it with silence."""

    @property
    def frames(self) -> int:
        return self.window // self.hop

    @property
    def window_bytes(self) -> int:
        return 4 * self.bins * self.frames

    @property
    def held_bytes(self) -> int:
        """A ``Spectrogram`` holds a window's frames and some samples between two windows."""
        return self.window_bytes + 8 * _BLOCK_FRAMES * (self.hop + self.bins)

    @property
    def working_bytes(self) -> int:
        """A block's frames, their transform and their powers take this much."""
        return 8 * _BLOCK_FRAMES * (4 * self.fft + 2 * self.hop)


class Changed(Exception):
    """The second reading of a recording did not give the frames of the first."""


class Spectrogram:
    """The windows of one recording, in memory that does not grow with its length.

    Every frame is scaled by the greatest power in the whole recording. So one that is longer than a
    window is read twice: at once to find that power, and again as its windows are asked for.
    """

    def __init__(self, mel: Mel, samples: Callable[[], Iterable[Array]]) -> None:
        self._mel = mel
        self.frames, self._peak, first = 0, np.float32(-np.inf), []
        for block in _log_powers(mel, samples()):
            self._peak = max(self._peak, block.max())
            self.frames += block.shape[1]
            if self.frames <= mel.frames:
                first.append(block)
        self.is_long = self.frames > mel.frames
        self._blocks = _log_powers(mel, samples()) if self.is_long else iter(first)
        self._held: list[Array] = []
        self._held_from = 0

    def window(self, start: int) -> Array:
        """Give the features from this frame on. ``start`` must not decrease from call to call."""
        stop = min(start + self._mel.frames, self.frames)
        features = np.zeros((self._mel.bins, self._mel.frames), np.float32)
        held, place, self._held = self._held, self._held_from, []
        for block in itertools.chain(held, self._blocks):
            end = place + block.shape[1]
            if end > start:
                self._held.append(block)
                low, high = max(start, place), min(stop, end)
                features[:, low - start : high - start] = block[:, low - place : high - place]
            else:
                self._held_from = end
            if (place := end) >= stop:
                break
        real = features[:, : stop - start]  # transformers pads the last window after scaling
        if place < stop or place > self.frames or real.max() > self._peak:
            raise Changed
        np.maximum(real, self._peak - _DECADES, out=real)
        real += 4
        real /= 4
        return features


def _log_powers(mel: Mel, samples: Iterable[Array]) -> Iterator[Array]:
    """Yield blocks of ``[bins, frames]``, with a frame for each hop that the recording fills."""
    step, half = _BLOCK_FRAMES * mel.hop, mel.fft // 2
    parts, count, is_first = [], 0, True
    for part in itertools.chain(_padded(samples, mel.window, step), [None]):
        if part is not None:
            parts.append(part)
            if (count := count + len(part)) < step + mel.fft:
                continue
        held = np.concatenate(parts)
        before, after = held[half * is_first : 0 : -1], held[-2 : -2 - half * (part is None) : -1]
        held = np.concatenate([before, held, after])
        while len(held) >= (mel.hop if part is None else step) + mel.fft:
            frames = min(_BLOCK_FRAMES, (len(held) - mel.fft) // mel.hop)
            yield _block(mel, held[: (frames - 1) * mel.hop + mel.fft])
            held = held[frames * mel.hop :]
        parts, count, is_first = [held], len(held), False


def _padded(samples: Iterable[Array], least: int, step: int) -> Iterator[Array]:
    count = 0
    for part in samples:
        count += len(part)
        yield part
    for start in range(count, least, step):
        yield np.zeros(min(step, least - start), np.float32)


def _block(mel: Mel, samples: Array) -> Array:
    frames = sliding_window_view(samples, mel.fft)[:: mel.hop]
    sums = np.zeros((mel.bins, len(frames)))
    if samples.any():
        spectrum = np.fft.rfft(frames * _hann(mel.fft))
        powers = np.ascontiguousarray((np.square(spectrum.real) + np.square(spectrum.imag)).T)
        for first, frequencies, weights in _filters(mel):
            sums[first:] += powers[frequencies] * weights
    return np.log10(np.maximum(sums, _LEAST_POWER)).astype(np.float32)


@functools.lru_cache(4)
def _hann(length: int) -> Array:
    return np.hanning(length + 1)[:-1]


@functools.lru_cache(4)
def _filters(mel: Mel) -> list[tuple[int, Array, Array]]:
    """Give the triangular filters as diagonals, each from the first filter that is so wide."""
    top = _KNEE_MEL + np.log(_TOP_HERTZ / _KNEE_HERTZ) / _LOG_HERTZ_PER_MEL
    mels = np.linspace(0, top, mel.bins + 2)
    above_knee = np.exp(_LOG_HERTZ_PER_MEL * (mels - _KNEE_MEL))
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above_knee)
    hertz = np.linspace(0, mel.rate // 2, mel.fft // 2 + 1)
    triangles = sliding_window_view(corners, 3)
    filters = np.array([np.interp(hertz, at, (0, 2 / (at[2] - at[0]), 0)) for at in triangles])
    starts, widths = (filters > 0).argmax(axis=1), (filters > 0).sum(axis=1)
    diagonals = []
    for offset in range(widths.max()):
        first = int((widths > offset).argmax())
        frequencies = np.minimum(starts[first:] + offset, len(hertz) - 1)
        weights = filters[np.arange(first, mel.bins), frequencies] * (widths[first:] > offset)
        diagonals.append((first, frequencies, weights[:, None]))
    return diagonals
