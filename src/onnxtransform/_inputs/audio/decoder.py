"""Decode and resample a recording with FFmpeg's libraries, a small block at a time.

transformers' pipelines run the ffmpeg program, so these are the samples that they see.
"""

import contextlib
import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import command
from onnxtransform._core.types import Array
from onnxtransform._inputs.audio.cells import AUDIO, Recording, Samples
from onnxtransform._inputs.audio.containers import (
    FORMATS,
    MOST_PADDING,
    Container,
    Damaged,
    Unfinished,
    container_of,
    indexed_packets,
    mp3_frame_bytes,
)
from onnxtransform._inputs.audio.extractor import RATES
from onnxtransform._inputs.audio.tags import Untagged
from onnxtransform._inputs.files import Unreadable, described, require_file

LIBRARY_BYTES = 22 * MIB
"""The code of FFmpeg's libraries adds this much to a process, as they load and first decode."""
DECODER_BYTES = MIB
_INDEX_BYTES_A_PACKET = 104  # with the copy that FFmpeg makes to apply an edit list
_BLOCK = 2**15  # samples of an array
_STRICT = {"err_detect": "crccheck+explode"}
# No protocol is allowed, so only the file at hand is read. With no decoder allowed either, opening
# it does not decode its cover art.
_CONFINED = {"protocol_whitelist": "none", "codec_whitelist": "none"}
# Nothing seeks, so the index that FFmpeg builds as it reads would only grow with the recording.
_NO_INDEX = {"indexmem": "4096"}
_REWRITE = "if it is whole, write it again with " + repr(command("ffmpeg", "-i", "OLD", "NEW"))


class Decoder:
    """Decodes one cell at a time, so a Refusal from it has position 0."""

    def __init__(self, rate: int, most_seconds: int) -> None:
        self._av = import_extra("av", "audio")
        # PyAV 18, the last for Python 3.11, has to be told to accept tags that are not UTF-8.
        self._any_tags = {"metadata_errors": "ignore"} if self._av.__version__ < "19" else {}
        self._rate, self._most_seconds = rate, most_seconds

    def blocks(self, recording: Recording) -> Iterator[Array]:
        """Yield the samples in order, as one channel of float32 at the model's rate."""
        count = 0
        own = self._of_array if isinstance(recording, Samples) else self._of_file
        for block in own(recording):  # type: ignore[arg-type]
            self._check_length((count := count + len(block)) / self._rate)
            if not np.isfinite(block).all():
                raise Unreadable("samples that are null, NaN or infinite", AUDIO)
            yield block

    def _check_length(self, seconds: float) -> None:
        if seconds > self._most_seconds:
            hours, minutes = divmod(self._most_seconds // 60, 60)
            most = f"{hours} hours" if hours else f"{minutes} minutes"
            because = "which is the most that it takes for these outputs"
            raise c.Refusal(0, f"a recording of over {most}", because, "cut it into several rows.")

    def _of_array(self, samples: Samples) -> Iterator[Array]:
        values, rate = samples
        self._check_length(len(values) / rate)
        blocks = (_mono(values[at : at + _BLOCK]) for at in range(0, len(values), _BLOCK))
        if rate == self._rate:
            return blocks
        return self._resampled(self._frame(block, rate) for block in blocks)

    def _frame(self, block: Array, rate: int) -> Any:
        frame = self._av.AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
        frame.sample_rate = rate
        return frame

    def _resampled(self, frames: Iterator[Any]) -> Iterator[Array]:
        """A chain of Ogg streams, or MP3 files that were joined, may change its form on the way."""
        forms = itertools.groupby(frames, lambda f: (f.sample_rate, f.format.name, f.layout.name))
        for (rate, *_), alike in forms:
            if rate not in RATES:
                raise Damaged(f"it has {rate:,} samples a second")
            resampler = self._av.AudioResampler("flt", "mono", self._rate, threads=1)
            for frame in itertools.chain(alike, [None]):
                for each in resampler.resample(frame):
                    yield np.frombuffer(each.planes[0], np.float32, each.samples)

    def _of_file(self, source: Any) -> Iterator[Array]:
        require_file(source, AUDIO)
        what = described(source)
        try:
            with _opened(source) as whole:
                file = Untagged(whole)
                if (container := container_of(file)) is None:
                    remedy = f"convert it to {FORMATS}"
                    raise Unreadable(f"{what} of no known audio format", AUDIO, remedy)
                file.seek(0)
                options = _CONFINED | _NO_INDEX
                with self._av.open(
                    file, "r", container.format, container_options=options, **self._any_tags
                ) as opened:
                    yield from self._resampled(self._frames(opened, container))
        except MemoryError:
            raise
        except (Damaged, self._av.FFmpegError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            remedy = _REWRITE if isinstance(error, Unfinished) else ""
            raise Unreadable(f"{what} that cannot be decoded ({cause})", AUDIO, remedy) from None

    def _frames(self, opened: Any, container: Container) -> Iterator[Any]:
        if len(opened.streams.audio) != 1:
            raise Damaged(f"it has {len(opened.streams.audio)} audio tracks")
        (stream,) = opened.streams.audio
        if stream.codec_context is None:
            raise Damaged("its codec is not known")
        stream.codec_context.options, stream.codec_context.thread_count = dict(_STRICT), 1
        # Other formats leave FFmpeg to guess a length that their header lacks.
        declared = (stream.duration or 0) if container.format == "flac" else 0
        if stream.duration and (container.format != "mp3" or container.packets):
            self._check_length(stream.duration * stream.time_base)
        packets = samples = 0
        for packet in opened.demux(stream):
            packets += bool(packet.size)
            if container.format == "mp3" and packet.size != mp3_frame_bytes(bytes(packet)):
                if packet.size <= MOST_PADDING and not any(bytes(packet)):
                    continue
                raise Damaged(f"the frame at byte {packet.pos or 0:,} is cut off or corrupt")
            for frame in packet.decode():
                samples += frame.samples
                yield frame
        if packets < container.packets or samples < declared:
            raise Damaged("it is shorter than its header says")


def index_bytes(recording: Recording) -> int:
    """FFmpeg holds an MP4 file's list of packets for as long as it is open."""
    if isinstance(recording, Samples):
        return 0
    require_file(recording, AUDIO)
    try:
        with _opened(recording) as file:
            return _INDEX_BYTES_A_PACKET * indexed_packets(Untagged(file))
    except OSError:  # which is for decoding to report
        return 0


def _opened(source: Any) -> contextlib.AbstractContextManager[Any]:
    """FFmpeg never gets a path, which it might take for a URL or for a pattern."""
    if isinstance(source, str):
        return open(source, "rb")
    return (
        contextlib.nullcontext(source)
        if isinstance(source, io.BytesIO)
        else pa.BufferReader(source)
    )


def _mono(block: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # the result is checked
        return np.array(block.mean(axis=1) if block.ndim == 2 else block, np.float32)
