"""Time contenders in turn, and read memory from the operating system."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import onnxruntime as ort

from tests import systems

MIB = 2**20
THREADS = joblib.cpu_count()


def alternate(
    contenders: dict[str, Callable[[], Any]], rounds: int, calls: int = 1
) -> dict[str, float]:
    """Median seconds per call. A round gives each contender one turn of ``calls`` calls."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.25)  # until the last contender's threads have stopped spinning
            start = time.perf_counter()
            for _ in range(calls):
                run()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def session(model: bytes | Path, **config: str) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    for key, value in config.items():
        options.add_session_config_entry(f"session.{key}", value)
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def check_close(result: Any, expected: Any, tolerance: float = 1e-4) -> float:
    """The largest difference, as a share of the largest expected value."""
    expected = np.asarray(expected)
    error = (
        np.abs(np.asarray(result).reshape(expected.shape) - expected).max() / np.abs(expected).max()
    )
    if not error <= tolerance:
        raise AssertionError(f"results differ by {error:.2g} of the largest value")
    return float(error)


def report(what: str, value: float, target: float, unit: str = "x", at_most: bool = False) -> None:
    met = value <= target if at_most else value >= target
    bound = "at most" if at_most else "at least"
    print(
        f"  {what:58} {value:7.2f}{unit}  {bound} {target:g}{unit}: {'met' if met else 'MISSED'}",
        flush=True,
    )


def memory_meter() -> Callable[[], float]:
    """From now on: how many MiB this process's peak resident size has risen."""
    before = systems.start()
    return lambda: systems.peak() - before


def _serve(pipe: Any, make: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    set_up = make(*arguments)
    peak = memory_meter()
    run = set_up()
    pipe.send(None)
    result = None
    while pipe.recv():
        del result
        result = run()
        pipe.send(peak())
    pipe.send(result)


class Child:
    """A contender in a process of its own, so that its peak memory is its own.

    ``make(*arguments)`` makes the data, and returns a function that opens the model, which in turn
    returns the function to time. Memory counts from just before the model is opened.
    """

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make, arguments), daemon=True)
        self._process.start()
        theirs.close()
        self._pipe.recv()
        self.peak, self.result = 0.0, None

    def __call__(self) -> None:
        self._pipe.send(True)
        self.peak = self._pipe.recv()

    def close(self) -> None:
        self._pipe.send(False)
        self.result = self._pipe.recv()
        self._process.join()
