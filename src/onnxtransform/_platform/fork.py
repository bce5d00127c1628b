"""State that a forked child must neither use nor free.

Only the forking thread lives on in a child. An inherited lock may be held for good, and freeing an
inherited session waits for threads that are gone. So the child leaks both and starts afresh.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_slots: "weakref.WeakSet[PerProcess[object]]" = weakref.WeakSet()


class PerProcess(Generic[T]):
    """A lazily built value, shared by threads, that each process builds for itself."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.value: T | None = None
        _slots.add(self)  # type: ignore[arg-type]

    def get(self, build: Callable[[], T], usable: Callable[[T], bool] = lambda _: True) -> T:
        with self.lock:
            if self.value is None or not usable(self.value):
                self.value = None  # the old one's memory goes first
                self.value = build()
            return self.value

    def _abandon(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.value))
        self.lock = threading.RLock()
        self.value = None


def _abandon_all() -> None:
    for slot in list(_slots):
        slot._abandon()


class Pause:
    """For as long as this lives, a fork waits for ``lock``, and calls ``let_go`` while it holds it.

    It is for state that a child cannot even leave alone, such as a connection to SQLite.
    """

    def __init__(self, lock: "threading.RLock", let_go: Callable[[], None]) -> None:
        self.lock, self.let_go = lock, let_go
        with _forking:
            _pauses.add(self)


_pauses: "weakref.WeakSet[Pause]" = weakref.WeakSet()
_paused: list[Pause] = []
_forking = threading.RLock()


def _pause_all() -> None:
    _forking.acquire()
    for pause in list(_pauses):
        pause.lock.acquire()
        _paused.append(pause)
        pause.let_go()


def _resume_all() -> None:
    while _paused:
        _paused.pop().lock.release()
    _forking.release()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_abandon_all)
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_resume_all)
