"""The fixed costs: scoring one row, alone and on several threads, and ``fit``.

Usage: python -m benchmarks.latency [one_row] [exported] [threads] [fitting]
"""

import functools
import operator
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pandas as pd
import pyarrow as pa
import skl2onnx
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

from benchmarks.harness import THREADS, alternate, check_close, report, session
from benchmarks.models import downloaded
from benchmarks.pipelines import FLOATS, INTEGERS, TEXTS, TRAINING_ROWS, frame_and_labels, pipelines
from onnxtransform import OnnxClassifier, OnnxTransformer, Output, Text, to_onnx

MINILM = "Xenova/all-MiniLM-L6-v2"
REQUESTS = 200


def small_session(model):
    """For one row, ONNX Runtime is fastest without a thread pool."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def show(what, seconds):
    print(f"{what}: " + ", ".join(f"{name} {each * 1e6:.1f} us" for name, each in seconds.items()))


def one_row():
    values = np.random.default_rng(0).standard_normal((1000, 30))
    frame = pd.DataFrame(values).add_prefix("f")
    logistic = LogisticRegression().fit(values, values[:, 0] > 0)
    feeds = {"X": values[:1].astype(np.float32)}
    # The bare run gets its feed ready made, and an export without ZipMap, which is the faster one.
    bare = small_session(skl2onnx.to_onnx(logistic, feeds["X"], options={"zipmap": False}))
    model = skl2onnx.to_onnx(logistic, feeds["X"])
    methods = {
        "transform": OnnxTransformer(model).fit(frame).transform,
        "predict_proba": OnnxClassifier(model).fit(frame).predict_proba,
    }
    rows = {"array": values[:1], "dict": frame[:1].to_dict("records")[0], "frame": frame[:1]}
    contenders = {
        f"{name}, {form}": functools.partial(method, row)
        for name, method in methods.items()
        for form, row in rows.items()
    }
    for run in contenders.values():
        check_close(np.asarray(run())[:, -2:], logistic.predict_proba(values[:1]))
    seconds = alternate({"bare": functools.partial(bare.run, None, feeds), **contenders}, 5, 3000)
    show("logistic regression", seconds)
    for form, target in (("array", 2), ("dict", 3), ("frame", 10)):
        for name in methods if form != "frame" else ["transform"]:
            ratio = seconds[f"{name}, {form}"] / seconds["bare"]
            report(f"{name}, {form}, over the bare run", ratio, target, at_most=True)


@functools.cache
def served(trees=100):
    """A Pipeline of 28 columns, its export, an estimator for that, and new rows."""
    frame, labels = frame_and_labels(TRAINING_ROWS + REQUESTS)
    pipeline = pipelines()["LightGBM, one-hot"]
    pipeline[-1].set_params(n_estimators=trees)
    pipeline.fit(frame[:TRAINING_ROWS], labels[:TRAINING_ROWS])
    pipeline[-1].set_params(n_jobs=1)  # which is faster for one row
    model = to_onnx(pipeline, frame)
    return pipeline, model, OnnxClassifier(model).fit(frame), frame[TRAINING_ROWS:]


def glue(model):
    """It checks nothing, and fills the same arrays for each row, so threads cannot share it."""
    opened, feeds, groups = small_session(model), {}, []
    output = [opened.get_outputs()[1].name]
    for kind, dtype in (("double", float), ("float", "f"), ("int64", np.int64), ("string", object)):
        if names := [each.name for each in opened.get_inputs() if each.type == f"tensor({kind})"]:
            cells = np.empty(len(names), dtype)
            feeds |= zip(names, cells.reshape(-1, 1, 1), strict=True)
            groups.append((cells, operator.itemgetter(*names), dtype is object))

    def score(row):
        for cells, read, are_texts in groups:
            given = read(row)
            cells[:] = [c if type(c) is str else "<missing>" for c in given] if are_texts else given
        return opened.run(output, feeds)[0]

    return score


def rewritten(pipeline, frame):
    """The Pipeline's steps by hand, with only its trees on ONNX Runtime. It checks nothing."""
    numbers, texts = (step for _, step, _ in pipeline[0].transformers_)
    matrix, read = pipeline[0].transform(frame).toarray(), operator.itemgetter(*FLOATS, *INTEGERS)
    opened = small_session(to_onnx(pipeline[-1], matrix))
    name, output = opened.get_inputs()[0].name, [opened.get_outputs()[1].name]
    medians, means, scales = numbers[0].statistics_, numbers[1].mean_, numbers[1].scale_
    free = iter(range(len(means), matrix.shape[1]))
    places = [{category: next(free) for category in each} for each in texts[1].categories_]
    filled = [own[mode] for own, mode in zip(places, texts[0].statistics_, strict=True)]
    tables = [*zip(TEXTS, places, filled, strict=True)]

    def score(row):
        features, given = np.zeros(matrix.shape[1]), np.array(read(row))
        features[: len(means)] = (np.where(np.isnan(given), medians, given) - means) / scales
        for column, own, for_null in tables:
            features[own.get(row[column], for_null)] = 1
        return opened.run(output, {name: features[None]})[0]

    return score


def on_each(function, rows):
    return lambda: [*map(function, rows)]


def exported():
    """Each request is another row, so that no branch is predicted from the last one."""
    pipeline, model, ours, frame = served()
    rows, booster = frame.to_dict("records"), pipeline[-1].booster_

    def explained(row):
        features = pipeline[0].transform(pd.DataFrame([row])).toarray()
        return booster.predict(features, pred_contrib=True, num_threads=1)

    scorers = {
        "ours": ours.predict_proba,
        "glue": glue(model),
        "by hand": rewritten(pipeline, frame),
    }
    contenders = {name: on_each(score, rows) for name, score in scorers.items()}
    for run in contenders.values():
        check_close(run(), pipeline.predict_proba(frame), 1e-6)
    seconds = {name: each / len(rows) for name, each in alternate(contenders, 5, 5).items()}
    show("a dict into a Pipeline", seconds)
    report("against glue", seconds["glue"] / seconds["ours"], 3)
    report("against its steps by hand", seconds["by hand"] / seconds["ours"], 1)

    # The Pipeline is spared its predict_proba, since a row's contributions sum to its margin.
    contenders = {
        "ours": on_each(lambda row: (ours.predict_proba(row), ours.contributions(row))[1], rows),
        "Pipeline": on_each(explained, rows),
    }
    starts = np.cumsum([0, *[1] * len(FLOATS + INTEGERS), *TEXTS.values()])
    by_column = np.add.reduceat(np.vstack(contenders["Pipeline"]()), starts, axis=1)
    check_close(contenders["ours"](), by_column, 1e-5)
    seconds = {name: each / len(rows) for name, each in alternate(contenders, 3).items()}
    show("with its contributions", seconds)
    report("against pred_contrib", seconds["Pipeline"] / seconds["ours"], 10)


def on_threads(pool, runs):
    return lambda: [each.result() for each in [*map(pool.submit, runs)]]


def threads():
    """Threads that queue for a shared estimator would be slower than with one each."""
    with ThreadPoolExecutor(THREADS) as pool:
        for trees, method in (
            (100, "predict_proba"),
            (100, "contributions"),
            (1000, "predict_proba"),
        ):
            _, model, ours, frame = served(trees)
            rows, own = (
                frame.to_dict("records") * 5,
                [OnnxClassifier(model) for _ in range(THREADS)],
            )
            shared = on_each(getattr(ours, method), rows)
            apart = [on_each(getattr(each.fit(frame), method), rows) for each in own]
            contenders = {
                "one thread": on_each(getattr(ours, method), rows * THREADS),
                "shared": on_threads(pool, [shared] * THREADS),
                "an estimator each": on_threads(pool, apart),
            }
            seconds = alternate(contenders, 5)
            each_row = {name: each / len(rows) / THREADS for name, each in seconds.items()}
            show(f"{method} of {trees} trees, {THREADS} threads", each_row)
            report(
                "shared, against one each", seconds["an estimator each"] / seconds["shared"], 0.9
            )
        beside_a_table(pool)


def beside_a_table(pool):
    """A request that queued would wait for half of the other thread's table, on average."""
    _, _, ours, frame = served()
    table, done, waits = pd.concat([frame] * 2000), threading.Event(), []
    alone = alternate({"table": functools.partial(ours.predict_proba, table)}, 1)["table"]

    def keep_busy():
        while not done.is_set():
            ours.predict_proba(table)

    busy = pool.submit(keep_busy)
    for row in frame.to_dict("records"):
        time.sleep(0.002)
        start = time.perf_counter()
        ours.predict_proba(row)
        waits.append(time.perf_counter() - start)
    done.set()
    busy.result()
    slow = np.quantile(waits, 0.99)
    show("a row beside a table", {"median": np.median(waits), "99%": slow, "the table": alone})
    report("the 99th percentile, over the table's time", slow / alone, 0.1, at_most=True)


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
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    for benchmark in (one_row, exported, threads, fitting):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
