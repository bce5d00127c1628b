"""How the graphs of one runtime divide its memory limit.

Each graph is planned as if the others were unloaded, with only their fixed memory set aside.
Before a run, the others are unloaded as far as its plan needs, least recently used first. If all
graphs fit together, their plans also divide the spare memory, so that none has to go.
"""

import contextlib
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._execution.scheduler.runner import Runner
from onnxtransform._execution.scheduler.step import Setup, Step


class Claim(NamedTuple):
    """The least memory with which a graph stays resident."""

    kept_bytes: float = 0.0
    """Its weights and a batch of one row take this much."""
    loading_bytes: float = 0.0


@dataclass(eq=False)
class Account:
    """The memory of one graph, as the other graphs must count it."""

    graph_bytes: float
    table_bytes: float = 0.0
    """Its category tables take at most this much. They stay when it is unloaded."""
    feeding_bytes: int = 0
    """Its feeders hold this much between calls, such as for a tokenizer."""
    claim: Claim = field(default_factory=Claim)
    changes: int = 0
    """This counts the changes to the other accounts, each of which outdates this graph's plans."""
    peak_bytes: float | None = None
    """This is the highest peak of its plans, once it has any."""
    runner: Runner | None = None
    """A graph has a runner once it has an executor."""
    latest: Plan | None = None
    """This is the plan that it last ran, unless it was unloaded since."""
    loaded: dict[tuple[Step[Any], Setup], float] = field(default_factory=dict)
    """Each loaded step keeps this many bytes between calls."""
    loaded_bytes: float = 0.0
    leftover_bytes: float = 0.0
    """Earlier plans left this much of that behind, which the latest one does not count."""
    last_turn: int = 0
    vacate: Callable[[], None] | None = None
    """This frees what a tenant keeps loaded, which is counted in ``loaded_bytes``."""

    @property
    def fixed_bytes(self) -> float:
        return self.graph_bytes + self.table_bytes + self.feeding_bytes

    def unload(self) -> None:
        if self.runner:
            self.runner.release()
        if self.vacate:
            self.vacate()
        self.latest, self.loaded, self.loaded_bytes, self.vacate = None, {}, 0.0, None


class Budget:
    """The memory limit as one graph sees it. A graph with no ``others`` has all of it."""

    def __init__(
        self,
        limit: int,
        own: Account,
        others: Sequence[Account],
        turn: "threading.RLock",
        planning: "threading.Lock",
    ) -> None:
        self._limit, self.own, self.others, self._turn = limit, own, others, turn
        self.planning = planning
        """Planning takes memory too, so whoever plans any of the graphs holds this lock."""
        self._needs: weakref.WeakKeyDictionary[Plan, float] = weakref.WeakKeyDictionary()

    @property
    def others_fixed_bytes(self) -> float:
        """The other graphs take this much even while they are unloaded."""
        return sum(each.fixed_bytes for each in self.others)

    def declare(self, **figures: Any) -> None:
        """Set fields of this graph's account, and have the others plan again if that is news."""
        if any(getattr(self.own, name) != value for name, value in figures.items()):
            vars(self.own).update(figures)
            for other in self.others:
                other.changes += 1

    def claim(self, claim: Claim) -> None:
        self.declare(claim=Claim(*map(max, claim, self.own.claim)))

    def spare_share(self, free_bytes: float) -> float:
        """Give this graph's part of what is left of ``free_bytes`` when all graphs are resident.

        If they do not fit together they give way to each other, and then no part is set.
        """
        claims = [each.claim for each in (self.own, *self.others)]
        least = sum(each.kept_bytes for each in claims) + max(e.loading_bytes for e in claims)
        if not self.others or least > free_bytes:
            return math.inf
        return (free_bytes - least) / len(claims)

    def planned(self, plan: Plan, peak_bytes: float) -> None:
        """Note a new plan. The process would add ``peak_bytes`` if the others were unloaded."""
        if self.others:
            self._needs[plan] = peak_bytes - self.others_fixed_bytes
            self.own.peak_bytes = max(self.own.peak_bytes or 0, peak_bytes)

    def peak_of_all(self, own_peak: float, shared_bytes: float) -> float:
        """Add the other graphs to this one's peak. All their peaks include ``shared_bytes``."""
        peaks = [each.peak_bytes for each in self.others if each.runner]
        known = [each for each in peaks if each is not None]
        if len(known) < len(peaks):
            return max(own_peak, self._limit)  # a graph that has no plan yet may take all of it
        together = own_peak + sum(each - shared_bytes for each in known)
        return max(own_peak, *known, min(together, self._limit))

    @contextlib.contextmanager
    def running(self, plan: Plan) -> Iterator[None]:
        """Make room for this plan, and keep the other graphs waiting while the block runs."""
        with self._turn:
            if plan is not self.own.latest:
                self._count_loaded(plan)
            self.own.last_turn = 1 + max(each.last_turn for each in self.others)
            self.make_room(self._needs[plan] + self.own.leftover_bytes)
            yield

    @contextlib.contextmanager
    def occupying(
        self, peak_bytes: float, kept_bytes: float, vacate: Callable[[], None]
    ) -> Iterator[None]:
        """As ``running``, for a tenant. ``vacate`` frees the bytes that it keeps afterwards."""
        with self._turn:
            own = self.own
            if own.latest or own.vacate != vacate:
                own.unload()
            own.last_turn = 1 + max((each.last_turn for each in self.others), default=0)
            self.make_room(peak_bytes - self.others_fixed_bytes)
            own.loaded_bytes, own.vacate = kept_bytes, vacate
            yield

    def make_room(self, nbytes: float) -> None:
        """Unload other graphs until the rest of the process has this much room."""
        with self._turn:
            room = self._limit - nbytes - self.others_fixed_bytes
            for other in sorted(self.others, key=lambda each: -each.last_turn):
                if (other.latest or other.vacate) and other.loaded_bytes > room:
                    other.unload()
                room -= other.loaded_bytes

    def unload(self) -> None:
        with self._turn:
            self.own.unload()

    def _count_loaded(self, plan: Plan) -> None:
        """Follow what the loader keeps for this plan. A session's arena never shrinks."""
        own, steps = self.own, plan.kept_steps()
        kept = {step for step, _ in steps} if plan.keeps_other_setups else set()
        earlier = {key: n for key, n in own.loaded.items() if key in steps or key[0] in kept}
        own.loaded = earlier | {key: max(n, earlier.get(key, 0)) for key, n in steps.items()}
        own.latest, own.loaded_bytes = plan, sum(own.loaded.values())
        counted = sum(steps.values()) + plan.second_copy_bytes
        own.leftover_bytes = max(own.loaded_bytes - counted, 0)
