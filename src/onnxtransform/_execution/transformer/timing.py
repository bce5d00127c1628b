"""Tell the profiler how long each kind of a token program's instructions took."""

import time
from collections import defaultdict
from collections.abc import Iterable

from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.transformer.matrices import MatrixKind

_KINDS = {
    "Add and Mul": ("AFFINE", "ADD", "MULTIPLY"),
    "Quantize": ("QUANTIZE_BLOCKS", "QUANTIZE_GIVEN", "QUANTIZE_SEQUENCES", "QUANTIZE_TOKENS"),
    "Pool": ("LOG_SUM_EXP", "GATHER", "MEAN", "LARGEST", "SELECT"),
    "Activation": ("ACTIVATE",),
    "Normalization": ("NORMALIZE",),
    "RotaryEmbedding": ("ROTATE",),
    "MatMul": ("LINEAR",),
    "Attention": ("ATTEND", "RECALL"),
    "Unfold": ("UNFOLD",),
    "Cache": ("STORE",),
}
OPERATORS = {MatrixKind[kind]: name for name, kinds in _KINDS.items() for kind in kinds}
"""The name of each kind in ``plan_`` and in ``profile``."""


class Timing:
    """Times some runs. The time between them goes mostly to gathering embeddings."""

    def __init__(self, work: Workspace) -> None:
        self._work, self.is_on = work, work.profiler is not None
        self._started = time.perf_counter()
        self._read = work.profiler.seconds_reading() if work.profiler else 0
        self._seconds: dict[int, float] = defaultdict(float)

    def add(self, seconds: Iterable[float]) -> None:
        """Take what a run gave, which is a figure for each kind."""
        for kind, spent in enumerate(seconds):
            self._seconds[kind] += spent

    def add_one(self, kind: MatrixKind, seconds: float) -> None:
        self._seconds[kind] += seconds

    def report(self) -> None:
        if not (profiler := self._work.profiler):
            return
        seconds = self._seconds
        profiler.add(
            "Gather", "native", time.perf_counter() - self._started - sum(seconds.values())
        )
        read = (profiler.seconds_reading() - self._read) / self._work.threads
        if reading := min(read, seconds[MatrixKind.LINEAR]):
            profiler.add("wait for disk", "disk", reading)
            seconds[MatrixKind.LINEAR] -= reading
        for kind, spent in filter(lambda each: each[1], seconds.items()):
            profiler.add(OPERATORS[MatrixKind(kind)], "native", spent)
