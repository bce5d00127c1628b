"""Choose between the two backends, by what fits the memory limit."""

import threading

from onnxtransform._backends.backend import Backend, Schedule
from onnxtransform._backends.ort import OrtBackend
from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import Settings
from onnxtransform._backends.stream.backend import StreamBackend
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.errors import MemoryLimitError, OnnxTransformError, listing
from onnxtransform._model.model import Model

_MOST_SCHEDULES = 64


class ChosenBackend:
    """Under 'auto': ONNX Runtime, until rows come that do not fit beside the whole model."""

    def __init__(self, model: Model, settings: Settings, profiler: Profiler | None = None) -> None:
        if settings.backend == "stream" and not settings.cpu_only:
            names = listing(provider.name for provider in settings.providers)
            raise OnnxTransformError(
                f"The streaming backend runs on the CPU only, but providers is {names}.",
                "pass backend='ort', or leave providers unset.",
            )
        self._model, self._settings, self._profiler = model, settings, profiler
        kind = StreamBackend if settings.backend == "stream" else OrtBackend
        self._backend: Backend = kind(model, settings, profiler)
        self._schedules: dict[tuple[BatchShape, int, int, bool], Schedule] = {}
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return self._backend.name

    def schedule(
        self, largest: BatchShape, rows: int, reserve: int = 0, trial: bool = False
    ) -> Schedule:
        unit = 2 ** max(rows.bit_length() - 5, 0)  # tables of nearly one length share a schedule
        key = largest, -(-rows // unit) * unit, reserve, trial
        with self._lock:
            if key not in self._schedules:
                if len(self._schedules) >= _MOST_SCHEDULES:
                    self._schedules.clear()
                self._schedules[key] = self._new_schedule(*key)
            return self._schedules[key]

    def _new_schedule(self, largest: BatchShape, rows: int, reserve: int, trial: bool) -> Schedule:
        current, settings = self._backend, self._settings
        may_switch = (
            isinstance(current, OrtBackend) and settings.backend == "auto" and settings.cpu_only
        )
        if (
            not may_switch
            or (resident := current.least_memory(largest)) <= settings.memory_limit - reserve
        ):
            return current.schedule(largest, rows, reserve, trial)
        stream = StreamBackend(self._model, settings, self._profiler)
        try:
            schedule = stream.schedule(largest, rows, reserve, trial)
        except MemoryLimitError:
            if stream.least_memory(largest) < resident:
                raise
            return current.schedule(largest, rows, reserve, trial)  # which names the smaller limit
        current.release()
        self._schedules.clear()
        self._backend = stream
        return schedule

    def release(self) -> None:
        self._backend.release()
