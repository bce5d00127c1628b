"""The fixed costs: scoring one row, and ``fit``, beside bare ONNX Runtime.

Usage: python -m benchmarks.latency [one_row] [fitting]
"""

import sys

import numpy as np
import pandas as pd
import pyarrow as pa
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

from benchmarks.harness import alternate, check_close, report, session
from benchmarks.models import downloaded
from onnxtransform import OnnxTransformer, Output, Text

MINILM = "Xenova/all-MiniLM-L6-v2"


def one_row():
    values = np.random.default_rng(0).standard_normal((1000, 30))
    frame = pd.DataFrame(values).add_prefix("f")
    logistic = LogisticRegression().fit(values, values[:, 0] > 0)
    feeds = {"X": values[:1].astype(np.float32)}
    # The bare run gets its feed ready made, and an export without ZipMap, which is the faster one.
    bare = session(to_onnx(logistic, feeds["X"], options={"zipmap": False}).SerializeToString())
    step = OnnxTransformer(to_onnx(logistic, feeds["X"])).fit(frame)
    rows = {"array": values[:1], "dict": frame[:1].to_dict("records"), "frame": frame[:1]}
    for row in rows.values():
        check_close(np.asarray(step.transform(row))[:, 1:], logistic.predict_proba(values[:1]))
    contenders = {name: lambda row=row: step.transform(row) for name, row in rows.items()}
    seconds = alternate({"bare": lambda: bare.run(None, feeds), **contenders}, 9, 3000)
    print("one row: " + ", ".join(f"{name} {each * 1e6:.1f} us" for name, each in seconds.items()))
    for name, target in (("array", 6), ("dict", 10), ("frame", 10)):
        report(f"{name}, over the bare run", seconds[name] / seconds["bare"], target, at_most=True)


def token_table(length):
    ids = np.random.default_rng(0).integers(5, 30_000, (8, length))
    columns = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return pa.table({name: values.tolist() for name, values in columns.items()})


def fitting():
    path = downloaded(MINILM, "onnx/model.onnx")
    tokenizer = downloaded(MINILM, "tokenizer.json")
    short, long = token_table(12), token_table(64)
    texts = ["a first text", "and a second one, which is longer"]
    pooled = {"inputs": Text(0), "outputs": Output("last_hidden_state", pool="mean")}
    contenders = {
        "open": lambda: session(path),
        "open and tokenizer": lambda: (session(path), Tokenizer.from_file(str(tokenizer))),
        "rows of 12 token ids": lambda: OnnxTransformer(path).fit(short),
        "rows of 64 token ids": lambda: OnnxTransformer(path).fit(long),
        "text, with its tokenizer and pooling": lambda: OnnxTransformer(path, **pooled).fit(texts),
    }
    seconds = alternate(contenders, 11)
    print("MiniLM: " + ", ".join(f"{name} {each * 1e3:.0f} ms" for name, each in seconds.items()))
    for name in list(seconds)[2:]:
        report(f"fit on {name}", seconds[name] / seconds["open"], 1.5, at_most=True)


if __name__ == "__main__":
    for benchmark in (one_row, fitting):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
