"""The row cache: hits, misses, and a grid search.

Usage: python -m benchmarks.cache [hits] [misses] [search]
"""

import contextlib
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from benchmarks.harness import alternate, report
from onnxtransform import OnnxTransformer, Output, Text
from tests.helpers import model, weights
from tests.text_models import WORDS, save_encoder

MINILM = "hf://Xenova/all-MiniLM-L6-v2"
LOOKED_UP = 100_000


def texts(count, words=30):
    vocabulary = ["good", "bad", "film", "book", "very", "not", "the", "plot", "long", "dull"]
    chosen = np.random.default_rng(0).choice(vocabulary, (count, words)).tolist()
    return pd.DataFrame({"text": [f"{i} " + " ".join(each) for i, each in enumerate(chosen)]})


def hits(folder):
    """A hit costs the same whatever the model, so a table of vectors fills the cache."""
    body = "(int64[N,T] input_ids) => (y) { y = Gather(t, input_ids) }"
    path = save_encoder(folder, model(body, t=weights(len(WORDS), 384)))
    options = {"inputs": Text("text"), "outputs": Output("y", pool="mean"), "cache": folder}
    table, step = texts(1_000_000, 12), OnnxTransformer(path, **options)
    for stored in (100_000, 1_000_000):
        step.fit(table).transform(table[:stored])
        parts = {"in order": table[:LOOKED_UP], "at random": table[:stored].sample(LOOKED_UP)}
        calls = {name: lambda part=part: step.transform(part) for name, part in parts.items()}
        for name, seconds in alternate(calls, 3).items():
            title = f"{stored:,} stored, {name}: thousand hits a second"
            report(title, LOOKED_UP / seconds / 1000, 100, "")


def misses(folder):
    table = texts(2000)
    plain = OnnxTransformer(MINILM).fit(table)
    cached = clone(plain).fit(table)

    def with_new_cache():
        cached.set_params(cache=tempfile.mkdtemp(dir=folder)).transform(table)

    seconds = alternate({"plain": lambda: plain.transform(table), "cached": with_new_cache}, 5)
    report("misses, over no cache", seconds["cached"] / seconds["plain"], 1.03, at_most=True)


def search(folder):
    table = texts(4000)
    y, alphas = table.text.str.count("good") > 2, np.geomspace(0.01, 100, 10)
    for jobs in (1, 2):
        caches = []

        def once(jobs=jobs):
            embedded = OnnxTransformer(MINILM).fit_transform(table)
            GridSearchCV(RidgeClassifier(), {"alpha": alphas}, n_jobs=jobs).fit(embedded, y)

        def inside(jobs=jobs, caches=caches):
            caches.append(Path(tempfile.mkdtemp(dir=folder)))
            pipeline = make_pipeline(OnnxTransformer(MINILM, cache=caches[-1]), RidgeClassifier())
            GridSearchCV(pipeline, {"ridgeclassifier__alpha": alphas}, n_jobs=jobs).fit(table, y)

        seconds = alternate({"once": once, "inside": inside}, 2)
        with contextlib.closing(sqlite3.connect(next(caches[-1].glob("*.sqlite")))) as database:
            assert database.execute("SELECT count(*) FROM entries").fetchone() == (len(table),)
        print(f"n_jobs={jobs}: " + ", ".join(f"{k} {v:.1f} s" for k, v in seconds.items()))
        report("over embedding once", seconds["inside"] / seconds["once"], 1.2, at_most=True)


if __name__ == "__main__":
    for benchmark in (hits, misses, search):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch))
