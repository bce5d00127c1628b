"""One memory limit and one set of threads, for all the graphs of a model."""

from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.analysis import Analysis


class Runtime:
    def __init__(self, settings: Settings, profiler: Profiler | None = None) -> None:
        self.settings, self._profiler = settings, profiler

    def executor(self, analysis: Analysis) -> Executor:
        """Give the object that plans and runs this graph."""
        return Executor(analysis, self.settings, self._profiler)
