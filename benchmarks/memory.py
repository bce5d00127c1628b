"""The peak that ``plan_`` predicts beside the measured one, for unlike models and thread counts.

Then come long texts, tokenizers and category tables, each under a limit. If that is refused, they
are measured again under the limit that the refusal names.

Usage: python -m benchmarks.memory [name of a case] ...
"""

import pickle
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa

from benchmarks import models
from benchmarks.harness import MIB, Child, report
from benchmarks.streaming import BERT, floats, tokens
from onnxtransform import MemoryLimitError, OnnxTransformer, Output, Text, compress, to_onnx
from tests.helpers import mlp, model, save, weights

THREADS = (1, 2, 8)
COMPARED_FROM_MIB = 64
MINILM_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def saved(proto, folder):
    return save(proto, folder / "model.onnx", location="weights")


def minilm():
    return models.downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def forest(folder):
    import skl2onnx
    from sklearn.ensemble import RandomForestRegressor

    x = floats("X", 4000, 20)["X"]
    trees = RandomForestRegressor(60, max_features=3, random_state=0).fit(x, x[:, 0] * x[:, 1])
    return saved(skl2onnx.to_onnx(trees, x[:1]), folder)


def lstm(folder):
    body = """(float[N,40,256] x) => (y) { t = Transpose<perm=[1,0,2]>(x)
        all, h = LSTM<hidden_size=1024>(t, w, r) y = Squeeze(h, first) }"""
    constants = {"w": weights(4096, 256)[None], "r": weights(4096, 1024)[None], "first": [0]}
    return saved(model(body, **constants), folder)


def embedding_bag(folder):
    body = """(int64[N,64] input_ids) => (y) {
        e = Gather(t, input_ids) y = ReduceMax<keepdims=0>(e, a) }"""
    return saved(model(body, t=weights(100_000, 256), a=[1]), folder)


def long_chain(folder):
    from benchmarks.limits import write_chain

    write_chain(folder / "model.onnx", 10_000)
    return folder / "model.onnx"


def int8_weights(folder):
    return compress(minilm(), folder / "int8.onnx", weights="int8")


def resnet(_):
    return models.exported("microsoft/resnet-50")


def cases():
    """For each: a function from a folder to the model's path, the feeds, and limits in MiB."""
    return {
        "small-mlp": (lambda f: saved(mlp(50, 128, 64, 2), f), floats("x0", 200_000, 50), [None]),
        "wide-mlp": (
            lambda f: saved(mlp(256, *[2048] * 6, 8), f),
            floats("x0", 3000, 256),
            [None, 96],
        ),
        "forest": (forest, floats("X", 20_000, 20), [None]),
        "lstm": (lstm, floats("x", 64, 40, 256), [None]),
        "embedding-bag": (embedding_bag, tokens(5000, ["input_ids"]), [None, 64]),
        "long-chain": (long_chain, floats("x0", 2000, 32), [None]),
        "minilm": (lambda _: minilm(), tokens(64, MINILM_INPUTS), [None, 96, 32]),
        "minilm-dynamic": (lambda _: models.minilm_int8(), tokens(64, MINILM_INPUTS), [None, 32]),
        "minilm-int8": (int8_weights, tokens(64, MINILM_INPUTS), [None, 80]),
        "bert": (lambda _: models.exported(BERT), tokens(16), [None, 1500, 128, 32]),
        "resnet": (resnet, floats("pixel_values", 16, 3, 224, 224), [None, 128]),
        "attention": (lambda _: models.attention_block(), floats("x", 8, 1024, 512), [None, 96]),
    }


def scoring(path, feeds_file, limit, threads):
    feeds = pickle.loads(feeds_file.read_bytes())
    table = pa.table({n: pa.FixedShapeTensorArray.from_numpy_ndarray(x) for n, x in feeds.items()})

    def set_up():
        options = {"memory_limit": limit and limit * MIB, "threads": threads}
        step = OnnxTransformer(path, layout="nested", **options).fit(table)
        return lambda: (step.backend_, step.plan_.peak_bytes, step.transform(table).nbytes)

    return set_up


def measure(path, feeds_file, limit, threads):
    """The backend, and the predicted and the measured peak in MiB."""
    child = Child(scoring, path, feeds_file, limit, threads)
    for _ in range(2):
        child()
    child.close()
    backend, predicted, result_bytes = child.result
    return backend, predicted / MIB, child.peak - result_bytes / MIB


def texts(count, nbytes):
    """Made-up words, so many that they fill a tokenizer's cache."""
    choices = random.Random(0).choices
    words = ["".join(choices("etaoinshrdlu", k=2 + i % 7)) for i in range(100_000)]
    return pa.table({"t": [" ".join(choices(words, k=nbytes // 6)) for _ in range(count)]})


def embedding(count, nbytes, overflow="auto"):
    def make(_):
        tokenizer = models.downloaded("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
        source = Text("t", tokenizer=tokenizer, max_length=256, overflow=overflow)
        output = Output("last_hidden_state", pool="mean", apply="normalize")
        return minilm(), {"inputs": source, "outputs": output}, texts(count, nbytes)

    return make


def tokenizing(repository):
    """The model takes next to nothing, so the peak is the tokenizer's."""

    def make(folder):
        net = model("(int64[N,T] input_ids) => (y) { y = ReduceMax(input_ids, a) }", a=[1])
        tokenizer = models.downloaded(repository, "tokenizer.json")
        source = Text("t", tokenizer=tokenizer, max_length=128, overflow="truncate")
        return saved(net, folder), {"inputs": source}, texts(1000, 2000)

    return make


def target_encoder(folder):
    from sklearn.preprocessing import TargetEncoder

    table = pa.table({"c": [f"category_{i}" for i in range(200_000)]})
    frame, y = table.to_pandas(), np.random.default_rng(0).normal(size=len(table))
    onnx.save(to_onnx(TargetEncoder().fit(frame, y), frame[:50]), folder / "model.onnx")
    return folder / "model.onnx", {}, table


def limited_cases():
    """For each, a function from a folder to the model's path, the options and the table."""
    return {
        "long-texts": embedding(600, 200_000),
        "chunks": embedding(2, 200_000, "chunk"),
        "huge-text": embedding(1, 100_000_000),
        "wordpiece": tokenizing("google-bert/bert-base-uncased"),
        "wordpiece-large": tokenizing("google-bert/bert-base-multilingual-cased"),
        "bpe": tokenizing("openai-community/gpt2"),
        "unigram": tokenizing("google-t5/t5-small"),
        "unigram-large": tokenizing("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        "target-encoder": target_encoder,
    }


def limited_scoring(path, options, table_file, limit):
    with pa.OSFile(str(table_file)) as file:
        table = pa.ipc.open_file(file).read_all()
    warnings.simplefilter("ignore")

    def run():
        try:
            step = OnnxTransformer(path, memory_limit=limit * MIB, **options).fit(table)
            return step.plan_.peak_bytes, step.transform(table).nbytes, None
        except MemoryLimitError as error:
            return None, 0, int(re.search(r"'(\d+)MiB'", str(error))[1])

    return lambda: run


def measure_limited(name, make, limit=64):
    """Prints a line for each limit, and returns the predicted and the measured peak in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        (path, options, table), table_file = make(Path(folder)), Path(folder, "table")
        with pa.ipc.new_file(table_file, table.schema) as writer:
            writer.write(table)
        for _ in range(2):
            child = Child(limited_scoring, path, options, table_file, limit)
            child()
            child.close()
            predicted, result_bytes, named = child.result
            measured = child.peak - result_bytes / MIB
            outcome = f"{predicted / MIB:5.0f}" if predicted else f"refused for {named}"
            print(f"{name:16} {limit:5}  {outcome} / {measured:5.0f}", flush=True)
            if predicted:
                return predicted / MIB, measured
            limit = named
    raise AssertionError("the limit that was named did not do")


def main(names):
    ratios = []
    for name, (make, feeds, limits) in cases().items():
        if names and name not in names:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path, feeds_file = make(Path(folder)), Path(folder, "feeds")
            feeds_file.write_bytes(pickle.dumps(feeds))
            for limit in limits:
                found = [measure(path, feeds_file, limit, threads) for threads in THREADS]
                ratios += [(predicted / measured, measured) for _, predicted, measured in found]
                cells = [f"{b:6} {p:5.0f} / {m:5.0f} = {p / m:.2f}" for b, p, m in found]
                print(f"{name:14} {limit or 'none':>5}  " + " | ".join(cells), flush=True)
    large = [ratio for ratio, measured in ratios if measured > COMPARED_FROM_MIB]
    print(f"{len(ratios)} runs, predicted over measured, with {THREADS} threads")
    limited = [
        measure_limited(n, make) for n, make in limited_cases().items() if n in names or not names
    ]
    report("the least", min([*(r for r, _ in ratios), *(p / m for p, m in limited)]), 1)
    report(f"the most, above {COMPARED_FROM_MIB} MiB", np.max(large, initial=0), 1.3, at_most=True)


if __name__ == "__main__":
    main(sys.argv[1:])
