"""Run one case: compare the answers, time both sides in turn, and measure our memory."""

import functools
import importlib
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.harness import MIB, Child, alternate, report
from benchmarks.tasks.case import Case, Source
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.tokenizer_memory import bytes_of_definition

_ROUNDS = 3
_TRIED_SHARE = 4
_CLEARLY_SLOWER = 1.1


def measure(case: Case, threads: int, quick: bool) -> None:
    import torch

    torch.set_num_threads(threads)
    table = case.table(case.quick_rows if quick else case.rows)
    ours, source = clone(case.ours).set_params(threads=threads).fit(table), case.source()
    order = np.argsort(case.lengths(table)) if case.lengths else np.arange(len(table))
    in_order, results = table.iloc[order].reset_index(drop=True), {}
    source(in_order[:1], 1)
    getattr(ours, case.method)(table[:1])
    batch_size = case.batch_sizes[0] if quick else _best_batch_size(case, source, in_order)
    seconds = alternate(
        {
            "ours": lambda: results.update(ours=getattr(ours, case.method)(table)),
            "source": lambda: results.update(source=source(in_order, batch_size)),
        },
        rounds=1 if quick else _ROUNDS,
    )
    answers = [results["source"][place] for place in np.argsort(order)]
    print(
        f"{case.name}: {len(table)} rows in {seconds['ours']:.2f} s, and by the source in "
        f"{seconds['source']:.2f} s, in batches of {batch_size}. Native: {ours.plan_.native}"
    )
    report("speed, against the source", seconds["source"] / seconds["ours"], case.target)
    _report_difference("difference in 1e-6", case, results["ours"], answers)
    _measure_memory(case, ours, table, answers, seconds["ours"])


def _report_difference(title: str, case: Case, result, answers) -> None:
    report(title, case.difference(result, answers) * 1e6, case.tolerance * 1e6, "", at_most=True)


def _best_batch_size(case: Case, source: Source, table: pd.DataFrame) -> int:
    """Time rising sizes until one is clearly slower than the best.

    Rows of unlike lengths all run, since a part of them would hide the cost of padding.
    """
    seconds: dict[int, float] = {}
    count = min(max(len(table) // _TRIED_SHARE, *case.batch_sizes), len(table))
    tried = table if case.lengths else table[:count]
    for size in case.batch_sizes:
        start = time.perf_counter()
        source(tried, size)
        seconds[size] = time.perf_counter() - start
        if size >= len(tried) or seconds[size] > _CLEARLY_SLOWER * min(seconds.values()):
            break
    return min(seconds, key=seconds.__getitem__)


def _measure_memory(case: Case, fitted, table: pd.DataFrame, answers, unlimited: float) -> None:
    tokenizer = _tokenizer_bytes(fitted)
    limit = case.limit_mib and case.limit_mib * MIB + tokenizer
    child = Child(_limited, clone(fitted).set_params(memory_limit=limit), case.method, table)
    start = time.perf_counter()
    child()
    share = unlimited / (time.perf_counter() - start)
    child.close()
    if not limit:
        print(f"  peak memory without a limit: {child.peak:.0f} MiB", flush=True)
        return
    title = f"peak ({tokenizer / MIB:.0f} MiB allowed for tokenizers), at {share:.0%} of that speed"
    report(title, child.peak, limit // MIB, " MiB", at_most=True)
    _report_difference("difference in 1e-6, under that limit", case, child.result, answers)


def _tokenizer_bytes(fitted) -> int:
    """Give what the memory limit counts for the estimator's tokenizers."""
    texts = [each for each in fitted._ready().schema.bindings if isinstance(each, TextBinding)]
    return sum(map(bytes_of_definition, {each.options["definition"] for each in texts}))


def _limited(estimator, method: str, table: pd.DataFrame):
    warnings.simplefilter("ignore")
    importlib.import_module("huggingface_hub.hf_api")  # which the limit does not count
    return lambda: functools.partial(getattr(estimator.fit(table), method), table)
