"""Threads that last for one call, so none idles between calls and none is lost in a fork."""

import threading
import traceback
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar


class Cancellable(Protocol):
    def cancel(self) -> None: ...


T = TypeVar("T")
C = TypeVar("C", bound=Cancellable)
_DONE = object()


class Cancelled(Exception):
    """Unwinds a worker. The caller sees the KeyboardInterrupt that caused it."""


class Cancellation:
    """Stops one call's work, inside the steps too."""

    def __init__(self) -> None:
        self.cancelled = False
        self._watched: list[Cancellable] = []

    def watch(self, work: C) -> C:
        """Pass a cancellation on to ``work``, whether it has come already or comes later."""
        self._watched.append(work)
        if self.cancelled:
            work.cancel()
        return work

    def cancel(self) -> None:
        self.cancelled = True
        for work in self._watched:
            work.cancel()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled


def interruptibly(work: Callable[[Cancellation], None]) -> None:
    """Run ``work`` so that Ctrl-C stops it.

    Python handles signals only on the main thread, and only while that is not in native code. So
    the main thread hands the work to another one, and waits.
    """
    cancellation = Cancellation()
    if threading.current_thread() is not threading.main_thread():
        work(cancellation)
        return
    errors: list[BaseException] = []
    finished = threading.Event()

    def guarded() -> None:
        try:
            work(cancellation)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            errors.append(error)
        finally:
            finished.set()

    thread = threading.Thread(target=guarded, name="onnxtransform")
    try:
        thread.start()
        while not finished.wait(0.2):  # a signal that lands on another thread wakes nobody
            pass
    except BaseException:
        cancellation.cancel()
        raise
    finally:
        if thread.ident is not None:
            thread.join()
        if cancellation.cancelled:
            errors.clear()  # whose frames would keep the worker's tensors alive
    if errors:
        raise errors.pop()


def for_each(
    items: Iterable[T],
    work: Callable[[T, int], None],
    workers: int,
    tidy: Callable[[], None] = lambda: None,
) -> None:
    """Call ``work(item, worker)`` for each item, and ``tidy`` on each thread once it has no more.

    After an error, no more items are started.
    """
    iterator = iter(items)
    lock = threading.Lock()
    errors: list[BaseException] = []

    def serve(worker: int) -> None:
        try:
            while not errors:
                with lock:
                    item = next(iterator, _DONE)
                if item is _DONE:
                    return tidy()
                work(item, worker)  # type: ignore[arg-type]
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=serve, args=(i,)) for i in range(1, workers)]
    for thread in threads:
        thread.start()
    serve(0)
    for thread in threads:
        thread.join()
    if errors:
        del errors[1:]
        raise errors.pop()
