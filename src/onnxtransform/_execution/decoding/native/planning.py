"""Divide the memory limit between live rows, the tokens of a pass and the weights that are held."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence

from onnxtransform._execution.decoding.decoder import Demand
from onnxtransform._execution.decoding.native.footprint import Footprint, SessionPlan
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.settings import Settings
from onnxtransform._execution.transformer.linears import Kernel

# With all weights held, more rows only push each other's keys out of the processor's cache.
_MOST_ROWS = {False: 64, True: 256}
_AMPLE_PASS_TOKENS, _PASS_TOKENS = 256, (16, 32, 64, 128, 256, 512, 1024)
_ENCODED_LENGTH = 2048  # the most tokens or frames that several rows have together
_STREAMING_COST = 5  # of reading a weight from the file, as against one that is held
_FEWER_ROWS = 0.85  # from one number of live rows that is tried to the next


def held_bytes(kernel: Kernel) -> int:
    """Each weight starts at a cache line."""
    return -(-kernel.held_bytes // 64) * 64


class Planner:
    """Plans one session. A budget leaves out the process's own memory and the reserve."""

    def __init__(
        self, programs: Programs, kernels: Sequence[Kernel], settings: Settings, demand: Demand
    ) -> None:
        self._settings, self._demand, self._pass_linears = settings, demand, programs.pass_linears
        self._footprint = Footprint(programs, kernels, settings.threads, demand)
        self._sizes = [*map(held_bytes, kernels)]
        self._pass_bytes = sum(self._sizes[: self._pass_linears])
        self._encoder_bytes = sum(self._sizes) - self._pass_bytes
        self._most_encoded = (
            max(_ENCODED_LENGTH // max(demand.source_length, 1), 1) if programs.encoder else 1
        )

    def plan(self, budget: float) -> SessionPlan:
        """Give the fastest plan that fits, or else the one that takes the least memory."""
        rows, may_hold = self._most_rows(streams=False), self._settings.cache
        ample = self._holding_all(rows, _AMPLE_PASS_TOKENS, min(self._most_encoded, rows))
        if may_hold and ample.nbytes + ample.held_bytes <= budget:
            return ample

        def room(plan: SessionPlan) -> float:
            return (budget - plan.nbytes) * may_hold

        costs = (
            (self._cost(each, room(each)), each.nbytes, each) for each in self._fitting(budget)
        )
        if best := min(costs, default=None):
            return self._holding(best[-1], room(best[-1]))
        least = self._streaming(1, _PASS_TOKENS[0], 1), self._holding_all(1, _PASS_TOKENS[0], 1)
        return min(least[: 1 + may_hold], key=lambda each: each.nbytes + each.held_bytes)

    def _cost(self, plan: SessionPlan, room: float) -> float:
        """Count the weights' bytes that are read. The arithmetic is the same under all plans."""
        demand = self._demand
        waves: float = -(-demand.rows // plan.live_rows)
        if waves > 1:  # a free place stays empty until the encoder has a group of rows
            waves *= plan.live_rows / (plan.live_rows - (plan.encoded_rows - 1) / 2)
        # Nothing tells how many of a row's tokens are its prompt, so half of them count as that.
        passes = (waves + demand.rows / plan.pass_tokens) * demand.tokens / 2
        passes += demand.shared_tokens / plan.pass_tokens
        total, groups = 0.0, -(-demand.rows // plan.encoded_rows)
        for uses, nbytes in (passes, self._pass_bytes), (groups, self._encoder_bytes):
            held = min(room, nbytes)
            room -= held
            total += uses * (held + _STREAMING_COST * (nbytes - held))
        return total

    def _most_rows(self, streams: bool) -> int:
        return max(min(self._demand.rows, self._settings.batch_size or _MOST_ROWS[streams]), 1)

    def _streaming(self, rows: int, tokens: int, encoded_rows: int) -> SessionPlan:
        return self._footprint.plan(rows, self._most_rows(True), tokens, encoded_rows, True)

    def _holding_all(self, rows: int, tokens: int, encoded_rows: int) -> SessionPlan:
        plan = self._footprint.plan(rows, self._most_rows(False), tokens, encoded_rows, False)
        return plan._replace(held=tuple(range(len(self._sizes))), held_bytes=sum(self._sizes))

    def _fitting(self, budget: float) -> Iterator[SessionPlan]:
        total = max(self._demand.rows, 1)
        groups = {min(each, self._most_encoded) for each in (1, 2, 3, 4, 6, 8, 16, 32)}
        for tokens, encoded_rows in itertools.product(_PASS_TOKENS, groups):
            plan = functools.partial(self._streaming, tokens=tokens, encoded_rows=encoded_rows)
            choices = range(1, min(self._most_rows(True), tokens) + 1)
            rows = bisect.bisect(choices, budget, key=lambda each: plan(each).nbytes)
            while rows >= encoded_rows:
                yield plan(rows)
                # The last wave takes as many passes as the others, so they may as well be even.
                even = -(-total // -(-total // rows))
                rows = even if even < rows else int(rows * _FEWER_ROWS)

    def _holding(self, plan: SessionPlan, room: float) -> SessionPlan:
        """Hold the largest weights first, of which a pass's come before the encoder's."""
        sizes, held, total = self._sizes, [], 0
        for number in sorted(range(len(sizes)), key=lambda i: (i >= self._pass_linears, -sizes[i])):
            if total + sizes[number] <= room:
                held.append(number)
                total += sizes[number]
        return plan._replace(held=tuple(sorted(held)), held_bytes=total)
