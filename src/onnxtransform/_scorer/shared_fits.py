"""The latest fit of an estimator with a cache, which its clones take over.

With all its rows in the cache, opening and trying the model is most of what a grid search costs.
There, each clone is dropped before the next is fitted. So the fit belongs to the family, which is
an estimator and its clones, and goes when the last of them does. Its weights go sooner, with the
last estimator that is fitted with them: a hit needs none.
"""

import os
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from onnxtransform._execution.runtime import Runtime
from onnxtransform._platform.fork import PerProcess
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.hub import is_on_hub
from onnxtransform._tasks.task import ReadyTask

# Local files show their changes. A branch on the hub moves unseen, and asking is a round trip.
_HUB_FRESH_SECONDS = 60


class _Use:
    """The estimators that share a runtime hold this. After the last, the runtime is unloaded."""

    def __init__(self, runtime: Runtime) -> None:
        unload = weakref.finalize(self, _unload, weakref.ref(runtime), os.getpid())
        unload.atexit = False


def _unload(reference: "weakref.ref[Runtime]", process: int) -> None:
    if (runtime := reference()) and process == os.getpid():
        runtime.release()


@dataclass
class _Fit:
    bundle: Bundle
    ready: ReadyTask
    files: list[tuple[int, int] | None]
    made: float = field(default_factory=time.monotonic)
    use: "weakref.ref[_Use] | None" = None


# Kept beside the estimators and not in them, so that copies and pickles have no part in this.
_families: "weakref.WeakKeyDictionary[Any, PerProcess[_Fit]]" = weakref.WeakKeyDictionary()
"""All members of a family have the same slot, for its latest fit."""
_sent_here: PerProcess[_Fit] = PerProcess()
"""The slot of clones that a search sends to joblib's worker one by one. An idle worker exits."""
_fits: "PerProcess[weakref.WeakValueDictionary[Any, _Fit]]" = PerProcess()


def cloned(estimator: Any, clone: Any) -> None:
    _families[clone] = _families.setdefault(estimator, PerProcess())


def remember(estimator: Any, key: Any, bundle: Bundle, ready: ReadyTask) -> None:
    """Only a fit that would come out the same for any table with these columns is kept."""
    if all(binding.free_of_cells for binding in ready.schema.bindings):
        fit = _Fit(replace(bundle), ready, _file_numbers(bundle))
        _fits.get(weakref.WeakValueDictionary)[key] = fit
        _hold(estimator, bundle, fit)


def recall(
    estimator: Any, key: Any, bundle: Bundle, read: Callable[[Bundle], None]
) -> tuple[Bundle, ReadyTask] | None:
    """``bundle`` is not opened yet. If any of its files has changed, there is nothing to recall."""
    fit = _fits.get(weakref.WeakValueDictionary).get(key)
    if fit is None or not fit.bundle.is_same_place(bundle):
        return None
    if is_on_hub(bundle.source) and time.monotonic() > fit.made + _HUB_FRESH_SECONDS:
        return None
    if fit.bundle.changed() or _file_numbers(fit.bundle) != fit.files:
        return None
    if not fit.bundle.has_same_readings(bundle, read):
        return None
    own = replace(fit.bundle, source=bundle.source)
    _hold(estimator, own, fit)
    return own, fit.ready


def _hold(estimator: Any, bundle: Bundle, fit: _Fit) -> None:
    _families.setdefault(estimator, PerProcess()).value = fit
    if _is_joblib_worker():
        _sent_here.value = fit
    use = (fit.use and fit.use()) or _Use(fit.ready.runtime)
    fit.use = weakref.ref(use)
    # The use lasts as long as the estimator's bundle, which a lazy result may hold on to.
    weakref.finalize(bundle, id, use).atexit = False


def _is_joblib_worker() -> bool:
    if (loky := sys.modules.get("joblib.externals.loky.backend.process")) is None:
        return False
    return isinstance(sys.modules["multiprocessing"].current_process(), loky.LokyProcess)


def _file_numbers(bundle: Bundle) -> list[tuple[int, int] | None]:
    """An open file does not change when another takes its name."""
    paths = bundle.files.paths if bundle.files else []
    return [(s.st_dev, s.st_ino) if (s := p.exists() and os.stat(p)) else None for p in paths]
