"""Cut a stream of samples into overlapping windows, as transformers' pipeline cuts an array."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._inputs.audio.spec import Windows


@dataclass(frozen=True, eq=False)
class Window:
    """A part of a recording, which is fed as a row of its own."""

    samples: Array
    counted: tuple[int, int]
    """The start and the stop of the samples that count in this window, and in no other."""

    @property
    def length(self) -> int:
        return len(self.samples)


def windows_of(blocks: Iterable[Array], windows: Windows) -> Iterator[Window]:
    """A window is the last if no sample follows it. There is always one, which may be empty."""
    length, context = windows
    held, count, start = np.empty(length, np.float32), 0, 0
    for block in blocks:
        while len(block):
            if count == length:
                yield Window(held.copy(), (start, length - context))
                count, start = 2 * context, context
                held[:count] = held[length - count :]
            taken, block = block[: length - count], block[length - count :]
            held[count : count + len(taken)] = taken
            count += len(taken)
    yield Window(held[:count].copy(), (start, count))
