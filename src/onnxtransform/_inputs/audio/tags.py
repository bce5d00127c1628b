"""Leave out the tags that players put before and after an audio file of any format."""

import io
from typing import BinaryIO

_MOST_TAGS = 16
_ID3V2_HEADER, _ID3V1, _APE_FOOTER, _LYRICS_FOOTER = 10, 128, 32, 15  # in bytes


class Untagged:
    """A view of a file. Cover art in a tag is never read, and never taken for audio.

    If a tag claims more bytes than the file has, the view is empty.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._start, self._place = file, 0, 0
        self.size = file.seek(0, io.SEEK_END)
        for _ in range(_MOST_TAGS):
            length = min(_leading_tag(self.at(0, _ID3V2_HEADER)), self.size)
            self._start, self.size = self._start + length, self.size - length
            trailing = _trailing_tag(self.at(max(self.size - _ID3V1, 0), _ID3V1))
            self.size = max(self.size - trailing, 0)
            if not length and not trailing:
                break
        self.seek(0)

    def at(self, place: int, count: int) -> bytes:
        self.seek(place)
        return self.read(count)

    def read(self, count: int) -> bytes:
        if not 0 <= self._place < self.size:
            return b""
        self._file.seek(self._start + self._place)
        data = self._file.read(min(count, self.size - self._place))
        self._place += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self.size)[whence]
        return self._place

    def tell(self) -> int:
        return self._place


def _leading_tag(head: bytes) -> int:
    if not head.startswith(b"ID3") or len(head) < _ID3V2_HEADER:
        return 0
    length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[:5:-1]))
    has_footer = bool(head[5] & 0x10)
    return length + _ID3V2_HEADER * (1 + has_footer)


def _trailing_tag(tail: bytes) -> int:
    if (footer := tail[-_APE_FOOTER:]).startswith(b"APETAGEX") and len(footer) == _APE_FOOTER:
        has_header = bool(footer[23] & 0x80)
        return int.from_bytes(footer[12:16], "little") + _APE_FOOTER * has_header
    if tail.endswith(b"LYRICS200") and (digits := tail[-_LYRICS_FOOTER:-9]).isdigit():
        return int(digits) + _LYRICS_FOOTER
    return _ID3V1 if len(tail) == _ID3V1 and tail.startswith(b"TAG") else 0
