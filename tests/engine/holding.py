"""Hold a large table up in the middle of its run, to see what else can go on."""

import threading

from onnxtransform._execution.scheduler import runner

TIMEOUT = 30


def hold_batches(monkeypatch):
    """Give an event that is set when a batch has started, and one that lets it end."""
    started, may_end, run = threading.Event(), threading.Event(), runner._run_batch

    def held_up(*arguments):
        started.set()
        assert may_end.wait(TIMEOUT)
        return run(*arguments)

    monkeypatch.setattr(runner, "_run_batch", held_up)
    return started, may_end
