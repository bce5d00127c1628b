"""Repeat small calls many times, and see that memory, threads and file descriptors stay flat."""

import gc
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks.harness import report
from onnxtransform import OnnxTransformer
from tests import systems
from tests.helpers import mlp, rows_of, save

MOST_GROWTH_MIB = 4


def usage() -> tuple[float, int, int]:
    gc.collect()
    return systems.resident(), *(len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd"))


def soak(name: str, call: Callable[[int], object], times: int) -> None:
    for turn in range(max(times // 10, 50)):  # until caches and the heap have settled
        call(turn)
    before = usage()
    for turn in range(times):
        call(turn)
    memory, threads, descriptors = (a - b for a, b in zip(usage(), before, strict=True))
    print(f"{times:,} {name}")
    report("added memory", memory, MOST_GROWTH_MIB, " MiB", at_most=True)
    report("added threads", threads, 0, "", at_most=True)
    report("added file descriptors", descriptors, 0, "", at_most=True)


def main(share: float = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small = save(mlp(20, 300, 2), Path(folder, "small.onnx"), location="small.data")
        large = save(mlp(20, 2000, 2000, 2), Path(folder, "large.onnx"), location="large.data")
        frame = pd.DataFrame(rows_of(50, 20)).add_prefix("c")
        frames = [frame[: 1 + rows] for rows in range(50)]
        resident = OnnxTransformer(small).fit(frame)
        streamed = OnnxTransformer(large, memory_limit="44MiB").fit(frame)
        assert (resident.backend_, streamed.backend_) == ("ort", "stream")

        def fit_and_discard(turn: int) -> None:
            OnnxTransformer(small, backend=("ort", "stream")[turn % 2]).fit_transform(frame)

        soak(
            "transforms on ONNX Runtime",
            lambda turn: resident.transform(frames[turn % 50]),
            int(100_000 * share),
        )
        soak(
            "streamed transforms",
            lambda turn: streamed.transform(frames[turn % 50]),
            int(1000 * share),
        )
        soak("fits of a new estimator", fit_and_discard, int(1000 * share))


if __name__ == "__main__":
    main()
