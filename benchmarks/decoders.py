"""Quantized language models in a memory limit, beside resident ONNX Runtime and llama.cpp.

Usage: python -m benchmarks.decoders [smollm] [mistral]

llama.cpp is measured if its llama-batched-bench is on the path.
"""

import re
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa

from benchmarks import models
from benchmarks.harness import MIB, THREADS, Child, alternate, report, session
from onnxtransform import Input, OnnxTransformer, Output

TOKENS, TAKE = 64, [100, 200]


def token_ids(rows):
    return np.random.default_rng(0).integers(5, 30_000, (rows, TOKENS))


def ours(path, rows, limit):
    table = pa.table({"ids": token_ids(rows).tolist()})

    def set_up():
        step = OnnxTransformer(
            path,
            inputs={"input_ids": Input("ids", pad=0, mask="attention_mask")},
            outputs=Output("logits", pool="last", take=TAKE),
            memory_limit=limit and limit * MIB,
            threads=THREADS,
        ).fit(table)
        return lambda: np.transpose(step.transform(table).columns)

    return set_up


def plain(path, rows, batch, cache_shape):
    def set_up():
        runner = session(path)
        empty = np.zeros((batch, *cache_shape), np.float32)
        caches = {each.name: empty for each in runner.get_inputs()[2:]}

        def score(ids):
            feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), **caches}
            return runner.run(["logits"], feeds)[0][:, -1, TAKE]

        return lambda: np.concatenate([*map(score, np.split(token_ids(rows), rows // batch))])

    return set_up


def compare(title, path, rows, cache_shape, batches, limits, target, rounds):
    """The target is for the first of the limits. Returns our seconds there."""
    children = {f"ORT, {n} a batch": Child(plain, path, rows, n, cache_shape) for n in batches}
    baselines = list(children)
    children |= {n and f"{n} MiB": Child(ours, path, rows, n) for n in limits}
    seconds = alternate(children, rounds)
    print(title)
    for name, child in children.items():
        child.close()
        expected = children[baselines[0]].result
        error = np.sqrt(np.mean((child.result - expected) ** 2) / np.mean(expected**2))
        print(
            f"  {name or 'no limit':16} {seconds[name]:6.2f} s, peak {child.peak:5.0f} MiB, "
            f"RMS difference {error:.1e}"
        )
    name = f"{limits[0]} MiB"
    report(f"{name}: peak", children[name].peak, limits[0], " MiB", at_most=True)
    report(
        f"{name}: share of resident speed", min(map(seconds.get, baselines)) / seconds[name], target
    )
    return seconds[name]


def smollm():
    path, title = models.smollm("int4"), "SmolLM2-135M in int4, 64 rows"
    seconds = compare(title, path, 64, (3, 0, 64), (1, 4, 16), (64, 32, None), 1, rounds=3)
    if program := shutil.which("llama-batched-bench"):
        options = f"-npp {TOKENS} -ntg 0 -npl 64,64,64 -c 8192 -t {THREADS} --output-format jsonl"
        command = [program, "-m", models.smollm_gguf(), *options.split()]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        theirs = np.median([*map(float, re.findall(r'"t_pp": ([\d.]+)', printed))])
        print(f"  llama.cpp in Q4_0 {theirs:.2f} s, which is {theirs / seconds:.2f} times ours")


def mistral():
    title = "Mistral-7B's shape in int4, 8 rows"
    compare(title, models.mistral_int4(), 8, (8, 0, 128), (2, 8), (256,), 0.9, rounds=2)


if __name__ == "__main__":
    for benchmark in (smollm, mistral):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
