"""Bring the weights that a pass will read into the page cache, while it multiplies earlier ones."""

import contextlib
from collections.abc import Iterable, Iterator

from onnxtransform import _native
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._execution.scheduler.step import FileRange
from onnxtransform._execution.transformer.linears import Linear

_WINDOW_BYTES = 256 * MIB


def ranges_of(linears: Iterable[Linear]) -> tuple[FileRange, ...]:
    """Give none if they fit the window. The page cache then keeps them from the first pass on."""
    ranges = tuple(each for linear in linears for each in linear.ranges)
    return ranges if sum(length for _, _, length in ranges) > _WINDOW_BYTES else ()


@contextlib.contextmanager
def reading_ahead(ranges: tuple[FileRange, ...]) -> Iterator[None]:
    thread = _native.ReadAhead(ranges, _WINDOW_BYTES)
    try:
        yield
    finally:
        thread.stop()
