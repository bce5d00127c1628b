"""The streaming backend beside resident and memory-mapped ONNX Runtime.

Usage: python -m benchmarks.streaming [bert] [xlmr] [minilm] [latency] [dense] [resnet] [attention]
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import models
from benchmarks.harness import MIB, THREADS, Child, alternate, check_close, report, session
from onnxtransform import OnnxTransformer

BERT = "google-bert/bert-base-uncased"


def tokens(rows, names=("input_ids", "attention_mask"), vocabulary=30_000):
    ids = np.random.default_rng(0).integers(5, vocabulary, (rows, 64))
    every = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    return {name: every[name] for name in names}


def floats(name, *shape):
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def ours(path, feeds, limit):
    table = pa.table(
        {name: pa.FixedShapeTensorArray.from_numpy_ndarray(x) for name, x in feeds.items()}
    )

    def set_up():
        step = OnnxTransformer(
            path, layout="nested", memory_limit=limit * MIB, threads=THREADS
        ).fit(table)
        return lambda: step.transform(table).column(0).chunk(0)

    return set_up


def plain(path, feeds, batch, config):
    rows = len(next(iter(feeds.values())))

    def set_up():
        runner = session(path, **config)
        batches = [
            {name: x[i : i + batch] for name, x in feeds.items()} for i in range(0, rows, batch)
        ]
        return lambda: np.concatenate([runner.run(None, each)[0] for each in batches])

    return set_up


def as_array(cells):
    return getattr(cells, "storage", cells).flatten().to_numpy()


def rounding_error(result, expected):
    """A value on the edge of a quantization step may fall either way, so this is the RMS."""
    return np.linalg.norm(result.ravel() - expected.ravel()) / np.linalg.norm(expected)


def evict(path: Path) -> None:
    for file in path.parent.iterdir():
        with open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_read_seconds(path: Path) -> float:
    evict(path)
    start, buffer = time.perf_counter(), bytearray(4 * MIB)
    for file in path.parent.iterdir():
        with open(file, "rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass
    return time.perf_counter() - start


def best_batch(path, feeds, sizes):
    if len(sizes) == 1:
        return sizes[0]
    part = {name: x[: max(sizes)] for name, x in feeds.items()}
    runner = session(path)

    def run(size):
        return lambda: [
            runner.run(None, {n: x[i : i + size] for n, x in part.items()})
            for i in range(0, max(sizes), size)
        ]

    run(max(sizes))()
    seconds = alternate({size: run(size) for size in sizes}, rounds=2)
    return min(seconds, key=seconds.get)


def compare(title, path, feeds, targets, batches, rounds=3, calls=1, rounded=False):
    """``targets`` maps limits in MiB to shares of resident speed. Returns warm and cold seconds.

    The results of a ``rounded`` model depend on the batch, so they are checked against single rows.
    """
    batch = best_batch(path, feeds, batches)
    makers = {
        "resident": (plain, path, feeds, batch, {}),
        "mapped": (plain, path, feeds, batch, {"disable_prepacking": "1"}),
        **{limit: (ours, path, feeds, limit) for limit in targets},
    }
    children = {name: Child(*maker) for name, maker in makers.items()}
    warm = alternate(children, rounds, calls)
    for child in children.values():
        child.close()
    cold = {}
    for name, maker in makers.items():  # one process at a time: mapped pages cannot be evicted
        child = Child(*maker)
        evict(path)
        cold |= alternate({name: child}, 1)
        child.close()

    print(f"{title}; ONNX Runtime's best batch size is {batch}")
    expected, peaks, errors = children["resident"].result, {}, {}
    alone = rounded and plain(path, feeds, 1, {})()()
    for name, child in children.items():
        streamed = name in targets
        result = as_array(child.result) if streamed else child.result
        error = rounding_error(result, alone) if rounded else check_close(result, expected)
        errors[name] = error
        peaks[name] = child.peak - expected.nbytes / MIB
        print(
            f"  {f'{name} MiB' if streamed else name:10} warm {warm[name]:7.3f} s, "
            f"cold {cold[name]:7.3f} s, "
            f"peak {peaks[name]:6.0f} MiB, error {error:.0e}"
        )
    for limit, target in targets.items():
        report(f"{limit} MiB: peak", peaks[limit], limit, " MiB", at_most=True)
        assert not rounded or errors[limit] <= errors["resident"]
        if target:
            report(f"{limit} MiB: share of resident speed", warm["resident"] / warm[limit], target)
    return warm, cold, peaks


def bert():
    targets = {32: 0.75, 64: 0.9, 128: 0.95, 512: None}
    warm, _, peaks = compare(
        "BERT-base, 256 rows", models.exported(BERT), tokens(256), targets, (2, 4, 8, 16, 32)
    )
    plot(warm, peaks, list(targets))


def xlmr():
    path, feeds = models.exported("FacebookAI/xlm-roberta-base"), tokens(256, vocabulary=250_000)
    compare(
        "XLM-RoBERTa base, 256 rows",
        path,
        feeds,
        {32: 0.75, 64: 0.9, 128: 0.95},
        (2, 4, 8, 16),
        rounds=1,
    )


def minilm():
    path = models.downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    feeds = tokens(256, ("input_ids", "attention_mask", "token_type_ids"))
    compare("MiniLM, single file, 256 rows", path, feeds, {48: 0.9}, (2, 4, 8, 16, 32))
    title, path = "MiniLM in dynamic int8, 256 rows", models.minilm_int8()
    compare(title, path, feeds, {48: 0.9}, (2, 4, 8, 16, 32), rounds=5, rounded=True)


def latency():
    compare(
        "BERT-base, one row", models.exported(BERT), tokens(1), {64: 0.5}, (1,), rounds=7, calls=10
    )


def dense():
    path = models.dense_8gib()
    warm, cold, _ = compare(
        "8 GiB dense, 1,024 rows", path, floats("x0", 1024, 8192), {256: 0.8}, (1024,), rounds=1
    )
    reading = cold_read_seconds(path)
    report(
        f"cold over the larger of warm and reading ({reading:.1f} s)",
        cold[256] / max(warm[256], reading),
        1.25,
        at_most=True,
    )


def resnet():
    path, feeds = models.exported("microsoft/resnet-50"), floats("pixel_values", 64, 3, 224, 224)
    compare("ResNet-50, 64 images", path, feeds, {96: 0.85}, (1, 2, 4, 8, 16), rounds=5)


def attention():
    compare(
        "Attention, 4,096 tokens",
        models.attention_block(),
        floats("x", 1, 4096, 512),
        {96: 1},
        (1,),
        rounds=7,
    )


def plot(warm, peaks, limits):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    axes.plot(
        limits, [256 / warm[limit] for limit in limits], "o-", label="onnxtransform, at its limit"
    )
    for name, marker in (("resident", "s"), ("mapped", "^")):
        axes.plot(peaks[name], 256 / warm[name], marker, label=f"ONNX Runtime {name}, at its peak")
    axes.set_xscale("log", base=2)
    axes.set_xticks([*limits, 1024], [*map(str, limits), "1024"])
    axes.set(
        xlabel="memory (MiB)", ylabel="rows per second", title="BERT-base, 256 rows of 64 tokens"
    )
    axes.set_ylim(0, 1.15 * 256 / min(warm.values()))
    axes.legend(loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs" / "throughput.png", dpi=110)


if __name__ == "__main__":
    for benchmark in (bert, xlmr, minilm, latency, dense, resnet, attention):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
