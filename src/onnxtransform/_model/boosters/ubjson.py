"""Read Universal Binary JSON, as far as XGBoost writes it. A typed array becomes NumPy's."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onnxtransform._model.boosters.saved import Unreadable

MOST_DEPTH = 32
_INTEGERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q"}
_NUMBERS = {**_INTEGERS, b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(data: bytes, object_hook: Callable[[dict[str, Any]], Any] = dict) -> Any:
    parser = _UbjsonParser(data, object_hook)
    value = parser.value(0)
    if parser.position < len(data):
        raise parser.damaged("more bytes after its end")
    return value


class _UbjsonParser:
    def __init__(self, data: bytes, object_hook: Callable[[dict[str, Any]], Any]) -> None:
        self._data, self._object_hook, self.position = data, object_hook, 0

    def damaged(self, fault: str) -> Unreadable:
        return Unreadable(f"its UBJSON has {fault}, at byte {self.position:,}")

    def value(self, depth: int) -> Any:
        marker = self._take(1)
        if marker in _NUMBERS:
            return self._number(marker)
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self._text()
        if marker not in (b"[", b"{"):
            raise self.damaged(f"the unknown marker {marker!r}")
        if depth == MOST_DEPTH:
            raise self.damaged(f"values that are nested more than {MOST_DEPTH} deep")
        if marker == b"{":
            entries = {self._text(): self.value(depth + 1) for _ in self._entries(b"}")}
            return self._object_hook(entries)
        if self._skip(b"$"):
            return self._typed_array()
        return [self.value(depth + 1) for _ in self._entries(b"]")]

    def _entries(self, end: bytes) -> Iterator[Any]:
        """A container either has a count at its start, or a marker at its end."""
        if self._skip(b"#"):
            return iter(range(self._count()))
        return iter(lambda: self._skip(end), True)

    def _typed_array(self) -> Any:
        if (marker := self._take(1)) not in _NUMBERS or self._take(1) != b"#":
            raise self.damaged("a typed array without a type of number or a count")
        dtype, count = np.dtype(_NUMBERS[marker]), self._count()
        return np.frombuffer(self._data, dtype, count, self._advance(count * dtype.itemsize))

    def _text(self) -> str:
        try:
            return self._take(self._count()).decode()
        except UnicodeError:
            raise self.damaged("a string that is not UTF-8") from None

    def _count(self) -> int:
        if (marker := self._take(1)) not in _INTEGERS or (count := self._number(marker)) < 0:
            raise self.damaged("a length that is no count")
        self._require(count)  # whatever is counted takes a byte at least
        return int(count)

    def _number(self, marker: bytes) -> Any:
        form = _NUMBERS[marker]
        return struct.unpack(form, self._take(struct.calcsize(form)))[0]

    def _skip(self, marker: bytes) -> bool:
        found = self._data.startswith(marker, self.position)
        self.position += found
        return found

    def _take(self, count: int) -> bytes:
        return self._data[self._advance(count) : self.position]

    def _advance(self, count: int) -> int:
        self._require(count)
        self.position += count
        return self.position - count

    def _require(self, count: int) -> None:
        if (left := len(self._data) - self.position) < count:
            raise Unreadable(
                f"it is truncated, or has a count that is too large: at byte {self.position:,} it "
                f"needs {count:,} more, and has {left:,}"
            )
