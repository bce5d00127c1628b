"""Further plans of a fitted model, for the methods that need other tensors than its predictions.

Under a ``memory_limit``, they join the predictions in one runtime. There, all stay loaded while
they fit together, and take turns. Without a limit each has a runtime of its own, and none waits.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.runtime import Runtime
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._source.bundle import MAIN

T = TypeVar("T")
ROLES = ("margins", "contributions", "background")
_MOST_KEPT = 8


def companion(scorer: Scorer, role: str, key: Hashable, make: Callable[[Runtime], T]) -> T:
    """Give what ``make`` gave for this key, as long as the scorer's settings stay as they are.

    ``make`` gets the runtime in which to start a task. A role keeps its latest few results, and
    under a limit only one.
    """
    runtime = scorer._ready().runtime
    if (found := runtime.companions.get((role, key))) is not None:
        return found  # type: ignore[no-any-return]
    limited = runtime.settings.limit_given
    ready = _with_roles(scorer) if limited else scorer._ready()
    runtime, kept = ready.runtime, ready.runtime.companions
    with runtime.making:
        if (role, key) not in kept:
            others = [each for each in kept if each[0] == role]
            for each in others if limited else others[: 1 - _MOST_KEPT]:
                del kept[each]
            graphs = [ready.engine.prepared.graph]
            own = runtime.in_role(role) if limited else Runtime(runtime.settings, graphs)
            kept[role, key] = make(own)
        return kept[role, key]  # type: ignore[no-any-return]


def _with_roles(scorer: Scorer) -> Any:
    """Start the predictions anew, since so far they were planned with the whole limit."""
    with scorer._live.lock:
        ready = scorer._ready()
        if ready.runtime.roles:
            return ready
        ready.runtime.release()
        prepared, engine = ready.engine.prepared, ready.engine
        runtime = Runtime(engine.settings, [prepared.graph], roles=ROLES)
        ready = ready.task.start(prepared, ready.schema, {MAIN: prepared.graph}, runtime)
        ready.engine.usual_reserve = engine.usual_reserve
        # If the limit is too small for sharing, this raises, and the predictions stay as they were.
        ready.engine.usual_plan(Reserve.total(engine.usual_reserve))
        scorer._live.value = scorer._live_with(ready)
        return ready
