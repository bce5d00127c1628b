"""The latest fit of an estimator with a cache, which its clones take over for a while.

With all its rows in the cache, opening and trying the model is most of what a grid search costs.
"""

import os
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any

from onnxtransform._bindings.constant import ConstantBinding
from onnxtransform._bindings.image import ImageBinding
from onnxtransform._bindings.text import TextBinding
from onnxtransform._estimators.origin import Origin
from onnxtransform._platform.fork import PerProcess
from onnxtransform._scoring.engine import Engine

_KEPT_SECONDS = 60  # a model on the hub is not looked up again for so long
_FREE_OF_CELLS = (TextBinding, ImageBinding, ConstantBinding)


@dataclass
class _Fit:
    key: Any
    origin: Origin
    engine: Engine
    files: list[tuple[int, int] | None]
    made: float = field(default_factory=time.monotonic)


_latest: PerProcess[_Fit] = PerProcess()


def remember(key: Any, origin: Origin, engine: Engine) -> None:
    """Only a fit that would come out the same for any table with these columns is kept."""
    if not all(isinstance(binding, _FREE_OF_CELLS) for binding in engine.schema.bindings):
        return
    fit = _latest.value = _Fit(key, origin, engine, _file_numbers(origin))
    timer = threading.Timer(_KEPT_SECONDS, _forget, [fit.made])
    timer.daemon = True
    timer.start()


def _forget(made: float) -> None:
    if (fit := _latest.value) and fit.made == made:
        _latest.value = None


def recall(key: Any, origin: Origin, tokenizers: list[Any]) -> tuple[Origin, Engine] | None:
    """``origin`` is not opened yet. If any of its files has changed, there is nothing to recall."""
    fit = _latest.value
    if fit is None or fit.key != key or not fit.origin.is_same_place(origin):
        return None
    if fit.origin.changed() or _file_numbers(fit.origin) != fit.files:
        return None
    if not fit.origin.has_same_settings(origin, tokenizers):
        return None
    return replace(fit.origin, source=origin.source), fit.engine


def _file_numbers(origin: Origin) -> list[tuple[int, int] | None]:
    """An open file does not change when another takes its name."""
    paths = origin.files.paths if origin.files else []
    return [(s.st_dev, s.st_ino) if (s := p.exists() and os.stat(p)) else None for p in paths]
