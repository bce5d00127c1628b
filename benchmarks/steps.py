"""Each of scikit-learn's steps that exports, on its own and with its defaults, beside its graph.

The rules by which accelerate keeps a slower step in Python come from this. So each step is timed
as ONNX, whatever those rules say.

Usage: python -m benchmarks.steps [a pattern for the names]
"""

import re
import sys
import timeit
import warnings
from functools import partial
from unittest import mock

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import all_estimators

from benchmarks.harness import alternate
from onnxtransform import accelerate
from onnxtransform._estimators.acceleration import graphs
from onnxtransform._export.converters.lists import PREDICTORS, TRANSFORMERS
from tests.export import everyday

ROWS, TRAINING_ROWS, MOST_SECONDS, LEAST = 100_000, 1000, 0.15, 0.95
METHODS = ("predict_proba", "predict", "transform")


def fitted_steps(pattern, X, signal):
    for name, kind in all_estimators():
        if re.search(pattern, name) and f"sklearn.{name}" in PREDICTORS | TRANSFORMERS:
            np.random.seed(0)
            try:
                step = kind()
                y = signal > np.median(signal) if is_classifier(step) else np.exp(signal / 9)
                step.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
                method = next(filter(partial(hasattr, step), METHODS), "none")
                getattr(step, method)(X[TRAINING_ROWS : TRAINING_ROWS + 9])
                yield name, step, method
            except (AttributeError, TypeError, ValueError):  # it needs arguments, or other data
                continue


def ratio(source, fast, method, table):
    """A step that takes long gets fewer rows."""
    runs = {name: getattr(each, method) for name, each in (("source", source), ("ours", fast))}
    slowest = max(
        min(timeit.repeat(partial(r, table[:2000]), number=1, repeat=2)) for r in runs.values()
    )
    table = table[: max(int(2000 * MOST_SECONDS / slowest), 2000)]
    runs = {name: partial(run, table) for name, run in runs.items()}
    if len(table) == 1:
        seconds = {name: min(timeit.repeat(run, number=10, repeat=3)) for name, run in runs.items()}
    else:
        runs["ours"]()
        seconds = alternate(runs, rounds=2, calls=2)
    return seconds["source"] / seconds["ours"]


def main():
    warnings.simplefilter("ignore")
    frame, signal = everyday.customers(ROWS, 1)
    table = frame[everyday.DENSE].abs().clip(upper=5)
    X = table[:TRAINING_ROWS]
    print(f"{'the source takes so many times as long':40} 1 row   many")
    for name, step, method in fitted_steps("".join(sys.argv[1:]), table, signal):
        with mock.patch.multiple(graphs, why_slower=lambda _: None, why_no_gain=lambda _: None):
            fast = accelerate(step, X)
        if (first := fast.plan_.steps[0]).runs_in == "Python":
            print(f"{name:40} in Python: {first.reason}")
            continue
        one, many = (ratio(step, fast, method, each) for each in (table[:1].copy(), table))
        verdict = "" if min(one, many) >= LEAST else "MISSED"
        if min(one, many) < 2 and accelerate(step, X).plan_.steps[0].runs_in == "Python":
            verdict = "stays in Python"
        print(f"{name:40} {one:5.1f} {many:6.2f}  {verdict}", flush=True)


if __name__ == "__main__":
    main()
