"""One memory limit, one pool of pages and one set of threads, for all the graphs of a model."""

import copy
import functools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from onnxtransform._execution.budget import Account, Budget
from onnxtransform._execution.executor import Executor, GraphSize
from onnxtransform._execution.scheduler.heap import HeapWatch
from onnxtransform._execution.scheduler.loader import Loader
from onnxtransform._execution.scheduler.memory import PooledMemory
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.scheduler.runner import Runner
from onnxtransform._execution.scheduler.step import Program
from onnxtransform._execution.settings import Settings
from onnxtransform._execution.tenant import Tenant
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph


class Runtime:
    """Holds all that the graphs have loaded. Threads may share it, but a forked child may not.

    The graphs take turns, each with all the threads. So a job must not run another graph.
    """

    def __init__(
        self,
        settings: Settings,
        graphs: Iterable[Graph],
        profiler: Profiler | None = None,
        roles: Sequence[str] = (),
    ) -> None:
        """Each of the ``roles`` is a further form of a graph, which stays loaded beside it."""
        self.settings, self._profiler, self.roles = settings, profiler, roles
        self._role: str | None = None
        self.companions: dict[Any, Any] = {}
        self.making = threading.RLock()
        """``_scorer/companions.py`` keeps its tasks in the dict, and holds the lock to add one."""
        self._accounts: dict[str | tuple[str], Account] = {(role,): Account(0) for role in roles}
        self._of_programs: list[Account] = []
        self._turn, self._planning = threading.RLock(), threading.Lock()
        by_file = {graph.model.files.main: graph for graph in graphs}
        may_stream = settings.backend != "ort"
        for file, graph in by_file.items():
            # Only the other graphs read this figure, and they cannot know how this one will run.
            held = GraphSize.of(graph).held_bytes(may_stream) if len(by_file) > 1 else 0
            self._accounts[file] = Account(held)

    @functools.cached_property
    def _memory(self) -> tuple[PooledMemory, HeapWatch]:
        """The heap is watched from the moment that the first graph is ready to be planned."""
        pool = PooledMemory()
        return pool, HeapWatch(pool)

    def in_role(self, role: str) -> "Runtime":
        """Give this runtime, as it serves one of its roles."""
        assert role in self.roles and self._memory
        view = copy.copy(self)
        view._role, view.companions = role, {}
        return view

    def executor(self, analysis: Analysis) -> Executor:
        """Give an object that plans and runs one of the graphs, or a rewritten form of it."""
        settings, graph = self.settings, analysis.graph
        own = self._accounts[(self._role,) if self._role else graph.model.files.main]
        with self._turn:
            if own.runner is None:
                loader = Loader(*self._memory)
                own.runner = Runner(settings.prefetch, settings.activations, self._profiler, loader)
        others = [each for each in self._accounts.values() if each is not own]
        budget = Budget(settings.memory_limit, own, others, self._turn, self._planning)
        if self.roles:  # all share one parsed model, which each counts for itself
            nodes = GraphSize(0, len(graph.nodes), 0)
            budget.declare(graph_bytes=nodes.held_bytes(settings.backend != "ort"))
        return Executor(analysis, settings, own.runner, budget, self._profiler is not None)

    def tenant(self, graphs: Sequence[Graph]) -> Tenant:
        """Give the memory limit to an object that plans and loads these graphs by itself."""
        own = [self._accounts[graph.model.files.main] for graph in graphs]
        others = [each for each in self._accounts.values() if each not in own]
        budget = Budget(self.settings.memory_limit, own[0], others, self._turn, self._planning)
        return Tenant(graphs, self.settings, budget, self._profiler)

    def executors_of(
        self, programs: Sequence[tuple[Analysis, Program]], settings: Settings
    ) -> list[Executor]:
        """Give the memory limit to these programs, which stand for all graphs of the model."""
        accounts = [Account(GraphSize.of(each.graph).held_bytes(True)) for each, _ in programs]
        executors = []
        for own, (analysis, program) in zip(accounts, programs, strict=True):
            loader = Loader(*self._memory)
            own.runner = Runner(settings.prefetch, settings.activations, self._profiler, loader)
            others = [each for each in accounts if each is not own]
            budget = Budget(settings.memory_limit, own, others, self._turn, self._planning)
            profiles = self._profiler is not None
            executors.append(Executor(analysis, settings, own.runner, budget, profiles, program))
        self._of_programs += accounts
        return executors

    def release(self) -> None:
        """Free all sessions and weights. They are loaded again when they are needed."""
        with self._turn:
            for account in (*self._accounts.values(), *self._of_programs):
                account.unload()
