"""Time per operator, for ``profile``."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from onnxtransform._model.files import ModelFiles


class Profiler:
    """While one is in use, batches run one at a time, so that the times add up."""

    COLUMNS = ("operator", "kind", "calls", "seconds", "share")

    def __init__(self, folder: str, files: ModelFiles) -> None:
        self._folder, self._files = folder, files
        self._traces = itertools.count()
        self._times: dict[tuple[str, str], list[float]] = defaultdict(list)

    def add(self, operator: str, kind: str, seconds: float) -> None:
        self._times[operator, kind].append(seconds)

    def new_trace_path(self) -> str:
        """Give the place where a step may write a trace of its own."""
        return os.path.join(self._folder, f"trace-{next(self._traces)}")

    @contextmanager
    def timing(self, operator: str, kind: str, readers: int) -> Iterator[None]:
        """Time spent reading weights, by ``readers`` threads side by side, is listed apart."""
        started, read = time.perf_counter(), self.seconds_reading()
        yield
        elapsed = time.perf_counter() - started
        reading = min((self.seconds_reading() - read) / readers, elapsed)
        self.add(operator, kind, elapsed - reading)
        if reading:
            self.add("wait for disk", "disk", reading)

    def seconds_reading(self) -> float:
        return sum(file.seconds_reading for file in self._files.opened)

    def records(self) -> list[tuple[str, str, int, float, float]]:
        total = sum(map(sum, self._times.values())) or 1
        found = [(*key, len(t), sum(t), sum(t) / total) for key, t in self._times.items()]
        return sorted(found, key=lambda record: -record[3])
