"""Tell what a cell of audio holds, without copying its samples or its bytes."""

import contextlib
import hashlib
import io
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import is_list
from onnxtransform._core.errors import short
from onnxtransform._core.message import COLUMN, spec_call
from onnxtransform._core.types import Array
from onnxtransform._inputs.audio.extractor import RATES
from onnxtransform._inputs.files import Medium, file_digest, file_of

AUDIO = Medium("a recording", "recording", "Audio")
_MOST_CHANNELS = 2
_HASHED_AT_ONCE = 2**16


class Samples(NamedTuple):
    values: Array
    """These floats have time as their first axis, and any channels as their second."""
    rate: int


Recording: TypeAlias = "Samples | str | io.BytesIO | pa.Buffer"


def viewed(cells: Any) -> Any:
    """Give the only one of these cells. As Python's floats, samples would take eight times more."""
    cells = c.unwrapped(cells)
    if isinstance(cells, np.ndarray) or cells.null_count:
        return c.cell(cells, 0)
    if pa.types.is_struct(cells.type):
        names = (field.name for field in cells.type)
        return dict(zip(names, map(viewed, cells.flatten()), strict=True))
    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        return cells[0].as_buffer()
    if not is_list(cells.type):
        return c.cell(cells, 0)
    inner = cells.flatten()
    if not is_list(inner.type):
        return inner.to_numpy(zero_copy_only=False)
    lengths, values = np.asarray(inner.value_lengths()), inner.flatten()
    if not len(inner) or lengths.min() != lengths.max() or is_list(values.type):
        return np.empty(len(inner), object)  # which is refused
    return values.to_numpy(zero_copy_only=False).reshape(len(inner), -1)


def recording_of(cell: Any, rate: int | None) -> Recording:
    """``rate`` is that of a bare array. A Refusal from here has position 0."""
    if isinstance(cell, Mapping):
        if not c.is_null(cell.get("stride")):
            because = "for which 'stride' is not implemented"
            raise c.Refusal(0, "a struct with a stride", because, "pass the whole recording.")
        for key in ("raw", "array"):
            if not c.is_null(values := cell.get(key)):
                own = cell.get("sampling_rate")
                return _samples(values, rate if c.is_null(own) else own)
        if isinstance(data := cell.get("bytes"), pa.Buffer) and data.size:
            return data
    if isinstance(cell, pa.Buffer):
        return cell
    return _samples(cell, rate) if c.is_list_cell(cell) else file_of(cell, AUDIO)


def copied_bytes(cell: Any) -> int:
    """Count the bytes that it takes to make an array of a cell that is a list."""
    if isinstance(cell, Mapping):
        return sum(map(copied_bytes, cell.values()))
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return 0
    if not c.is_list_cell(cell) or not len(cell):
        return 0
    return 8 * len(cell) * (len(first) if c.is_list_cell(first := next(iter(cell))) else 1)


def digest(recording: Recording) -> bytes:
    if not isinstance(recording, Samples):
        is_buffer = isinstance(recording, pa.Buffer)
        return hashlib.sha256(recording).digest() if is_buffer else file_digest(recording)  # type: ignore[arg-type]
    values, rate = recording
    hashed = hashlib.sha256(repr((rate, values.dtype.str, values.shape)).encode())
    for start in range(0, len(values), _HASHED_AT_ONCE):
        hashed.update(values[start : start + _HASHED_AT_ONCE].tobytes())
    return b"samples" + hashed.digest()


def _samples(cell: Any, rate: Any) -> Samples:
    values = np.empty(0, object)
    with contextlib.suppress(ValueError):  # lists of unequal lengths
        values = np.ma.filled(cell, np.nan) if np.ma.is_masked(cell) else np.asarray(cell)
        values = np.array(values.tolist()) if values.dtype == object else values
    if values.dtype == object and values.ndim == 1 and any(map(c.is_null, values)):
        with contextlib.suppress(TypeError, ValueError):
            values = values.astype(float)  # a null becomes NaN, as it does from Arrow
    if values.dtype.kind in "iu" and values.size:
        hint = "divide them by their full scale, such as 32768 for 16 bits, or pass the file."
        raise c.Refusal(0, "samples that are integers", "which cannot know their scale", hint)
    if (values.dtype.kind != "f" and (values.size or len(cell))) or values.ndim not in (1, 2):
        because = "which needs floats, in one list or in one for each channel"
        raise c.Refusal(0, f"an array of shape {values.shape}", because, "correct that cell.")
    if values.ndim == 2:
        if not min(values.shape) <= _MOST_CHANNELS < max(values.shape):
            because = "which cannot know which axis holds the channels, or how to mix them"
            hint = "mix them to one, such as with array.mean(axis=...)."
            raise c.Refusal(0, f"an array of shape {values.shape}", because, hint)
        values = values if len(values) > _MOST_CHANNELS else values.T
    if rate is None:
        ask = "pass " + spec_call("Audio", COLUMN, rate=...) + " with their samples a second."
        raise c.Refusal(0, "an array of samples", "which cannot know their rate", ask)
    if not is_rate(rate):
        because = f"which takes whole rates from {RATES[0]:,} to {RATES[-1]:,}"
        raise c.Refusal(0, f"the sampling rate {short(rate)}", because, "give samples a second.")
    return Samples(values, int(rate))


def is_rate(value: Any) -> bool:
    """pandas makes floats of the integers in a struct, where other rows are null."""
    is_whole = isinstance(value, numbers.Real) and float(value).is_integer()
    return is_whole and int(value) in RATES
