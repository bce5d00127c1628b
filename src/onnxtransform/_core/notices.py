"""What one call tells its user on the side: warnings, and how far it has come."""

import inspect
import threading
import time
import warnings
from collections.abc import Hashable
from typing import Any, Self

from onnxtransform._core.errors import OnnxTransformError, OnnxTransformWarning
from onnxtransform._core.message import Words

_RATE_SECONDS = 0.5


class Notices:
    """The notices of one call, across its chunks. It warns only if it ends without an error."""

    def __init__(self, verbose: bool = False, total: int | None = None) -> None:
        self.messages: dict[Hashable, Words] = {}
        """The warnings to give, one for each subject. An empty one has been taken back."""
        self.counts: dict[Hashable, int] = {}
        self.failures: dict[int, OnnxTransformError] | None = None
        """If this is a dict, a task may put a row's error here, give that row nulls, and go on."""
        self._bar = _progress_bar(total) if verbose else None
        self._lock = threading.Lock()
        self._tokens, self._started, self._shown = 0, 0.0, 0.0

    def advance(self, rows: int) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update(rows)

    def wrote(self, tokens: int) -> None:
        """Count new tokens, and show how many come a second. The first call starts the clock."""
        if self._bar is not None:
            with self._lock:
                now = time.perf_counter()
                self._tokens, self._started = self._tokens + tokens, self._started or now
                if now > self._started:
                    due = now > self._shown + _RATE_SECONDS
                    rate = self._tokens / (now - self._started)
                    self._bar.set_postfix_str(f"{rate:.1f} tokens/s", refresh=due)
                    self._shown = now if due else self._shown

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        for message in self.messages.values() if kind in (None, GeneratorExit) else ():
            if message:
                warn(message)


class Attempt(Notices):
    """The notices of some rows that may fail. Those of the whole call show their progress."""

    failures: dict[int, OnnxTransformError]

    def __init__(self, whole: Notices) -> None:
        super().__init__()
        self.counts, self.failures, self._whole, self._rows = dict(whole.counts), {}, whole, 0

    def advance(self, rows: int) -> None:
        with self._lock:
            self._rows += rows
        self._whole.advance(rows)

    def wrote(self, tokens: int) -> None:
        self._whole.wrote(tokens)

    def keep(self, rows: int) -> None:
        """Hand the warnings over, and count this many rows as done."""
        self._whole.counts = self.counts
        self._whole.messages |= self.messages
        self.advance(rows - self._rows)

    def take_back(self) -> None:
        self.advance(-self._rows)


def _progress_bar(total: int | None) -> Any:
    from tqdm.auto import tqdm

    return tqdm(total=total, unit=" rows")


def warn(message: Words) -> None:
    """Attribute the warning to the first caller outside this package and scikit-learn."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "onnxtransform",
        "sklearn",
    ):
        level, frame = level + 1, frame.f_back
    warnings.warn(OnnxTransformWarning(message), stacklevel=level)
