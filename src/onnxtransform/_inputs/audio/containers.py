"""Tell an audio file's format, and whether the file is whole.

FFmpeg takes a file that ends early for a shorter recording, and skips what it cannot parse. So each
container's own lengths and checksums are checked here, before anything is decoded.
"""

import contextlib
import re
import struct
import zlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from onnxtransform._inputs.audio.tags import Untagged

FORMATS = "WAV, FLAC, MP3, Ogg or M4A"
_CUT = "it ends early"
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_MOST_CHUNKS = 10_000
MOST_PADDING = 1024
"""So many bytes may follow a WAV file's last chunk, or lie around an MP3 file's frames."""
# A program that writes to a pipe cannot go back to the header, and leaves one of these there.
_UNKNOWN_SIZES = (range(1), range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 2**32))
_OGG_PAGE = struct.Struct("<4sxB8xIIIB")
_LAST_PAGE = 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_MP3_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0[\1\3\5\7\t\v\r\17](....)|VBRI.{10}(....)", re.S)
_MP3_HEAD = 64
_MPEG_1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG_2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG_1_RATES = (44100, 48000, 32000, 0)
_AROUND_TABLES = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"moof", b"traf")
_MOST_PCM_BYTES, _PCM_PACKET = 64, 1024  # of one sample of all channels, and the samples in one


class Damaged(Exception):
    """Its text says what is wrong with the file."""


class Unfinished(Damaged):
    """The file may be whole, from a program that does not finish its files."""


class Container(NamedTuple):
    format: str
    """FFmpeg's name for it. Naming it keeps FFmpeg from reading a playlist or another file."""
    packets: int = 0
    """It declares at least so many packets."""


def container_of(file: Untagged) -> Container | None:
    """Give None for a format that is not known, and raise Damaged for a file that is not whole."""
    head = file.at(0, MOST_PADDING + _MP3_HEAD)
    if head[:4] in (b"RIFF", b"RF64", b"BW64") and head[8:12] == b"WAVE":
        _check_chunks(file)
        return Container("wav")
    if head.startswith(b"fLaC"):
        return Container("flac")  # its frames have checksums, which FFmpeg can check
    if head.startswith(b"OggS"):
        _check_pages(file)
        return Container("ogg")
    if head[4:8] == b"ftyp":
        _check_boxes(file)
        return Container("mp4")
    if not mp3_frame_bytes(first := head.lstrip(b"\0")[:_MP3_HEAD]):
        return None
    # Some encoders count the frame that holds the count.
    count = _MP3_COUNT.search(first)
    return Container("mp3", int.from_bytes(count[1] or count[2]) - 1 if count else 0)


def mp3_frame_bytes(frame: bytes) -> int:
    """Give the length that the header of an MP3 frame declares, or 0 if it is no such header."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2:
        return 0
    halvings = {3: 0, 2: 1, 0: 2}.get(frame[1] >> 3 & 3)  # of the rate: MPEG 1, 2 and 2.5
    kilobits = (_MPEG_2_KILOBITS if halvings else _MPEG_1_KILOBITS)[frame[2] >> 4]
    if halvings is None or not kilobits or not (rate := _MPEG_1_RATES[frame[2] >> 2 & 3]):
        return 0
    return (72_000 if halvings else 144_000) * kilobits // (rate >> halvings) + (frame[2] >> 1 & 1)


def _check_chunks(file: Untagged) -> None:
    """The samples of a WAV file must all be there, and no further ones may follow them."""
    place, size, long_length = 12, file.size, None
    for _ in range(_MOST_CHUNKS):
        if len(head := file.at(place, 8)) < 8:
            raise Damaged(_CUT)
        name, length, place = head[:4], int.from_bytes(head[4:], "little"), place + 8
        if name == b"data":
            break
        if name == b"ds64":
            long_length = int.from_bytes(file.at(place + 8, 8), "little")
        place += length + length % 2
    else:
        raise Damaged("it has no samples")
    if long_length is not None:
        length = long_length
    elif any(length in sizes for sizes in _UNKNOWN_SIZES):
        if 0 < length < min(size - place, 2**32 - 1):
            raise Unfinished("it is longer than its header says")
        return
    if (end := place + length) > size:
        raise Damaged(f"{_CUT}, after {size - place:,} of {length:,} bytes of samples")
    # Not every program adds the byte that makes a length even.
    if not any(_only_chunks_follow(file, at) for at in {end, end + length % 2}):
        raise Unfinished("it is longer than its header says")


def _only_chunks_follow(file: Untagged, place: int) -> bool:
    size = file.size
    for _ in range(_MOST_CHUNKS):
        if size - place <= MOST_PADDING or (head := file.at(place, 8)).startswith(b"ID3"):
            return True
        length = int.from_bytes(head[4:], "little")
        place += 8 + length
        if head[:4] in (b"RIFF", b"data") or not _CHUNK_NAME.match(head) or place > size:
            return False
        place += length % 2
    return False


def _check_pages(file: Untagged) -> None:
    """Each stream of an Ogg file must have all its pages, up to one that is marked as its last."""
    expected: dict[int, int] = {}
    file.seek(0)
    while (place := file.tell()) < file.size:
        head = file.read(_OGG_PAGE.size)
        if len(head) < _OGG_PAGE.size:
            raise Damaged(_CUT)
        magic, flags, stream, number, checksum, segments = _OGG_PAGE.unpack(head)
        lengths = file.read(segments)
        page = head[:22] + bytes(4) + head[26:] + lengths + file.read(sum(lengths))
        if magic == b"OggS" and len(page) < _OGG_PAGE.size + segments + sum(lengths):
            raise Damaged(_CUT)
        if _ogg_checksum(page) != checksum or expected.pop(stream, number) != number:
            raise Damaged(f"the page at byte {place:,} is corrupt, or the one before it is missing")
        if not flags & _LAST_PAGE:
            expected[stream] = number + 1
    if expected:
        raise Unfinished("it lacks the mark of its end")


def _ogg_checksum(page: bytes) -> int:
    """This is zlib's CRC with the bits in the other order, and without its two inversions."""
    mirrored = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_MIRRORED))


def _check_boxes(file: Untagged) -> None:
    """The boxes of an MP4 file must fill it."""
    for _ in _boxes(file, ()):
        pass


def indexed_packets(file: Untagged) -> int:
    """Count the packets of all tracks that an MP4 file lists. Other formats have no such list."""
    count = 0
    if file.at(4, 4) != b"ftyp":
        return count
    with contextlib.suppress(Damaged):  # which is for decoding to report
        for name, place in _boxes(file, _AROUND_TABLES):
            if name == b"trun":  # a fragment, which has entries of its own too
                count += int.from_bytes(file.at(place + 4, 4)) + 2
            elif name == b"stsz":
                common_size, samples = (int.from_bytes(file.at(place + at, 4)) for at in (4, 8))
                count += samples // _PCM_PACKET if 0 < common_size <= _MOST_PCM_BYTES else samples
    return min(count, file.size)


def _boxes(file: Untagged, entered: Collection[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each box's name and the start of its content, also inside the ``entered`` ones."""
    place, size = 0, file.size
    while place < size:
        stated, name = int.from_bytes((head := file.at(place, 16))[:4]), head[4:8]
        length = {0: size - place, 1: int.from_bytes(head[8:])}.get(stated, stated)
        if length < 8 or place + length > size:
            raise Damaged(_CUT)
        yield name, (content := place + (16 if stated == 1 else 8))
        place = content if name in entered else place + length
