"""Tree ensembles from a pandas frame to probabilities, beside ONNX Runtime and the peers.

Usage: python -m benchmarks.trees [part of a model's name] ...

We score all of the frame in each round. The others are so much slower that they score a tenth of
it, and all times are per row. Peers that are not installed, or refuse a model, are named.
"""

import functools
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from benchmarks.harness import MIB, THREADS, Child, alternate, check_close, report, session
from benchmarks.tree_models import FOLDER, MODELS, frame_of, trained
from onnxtransform import OnnxClassifier, _native

ROWS, OTHERS_ROWS, GLUE_BATCH = 1_000_000, 100_000, 2048
TARGETS = {
    "LightGBM 100x255": {"ORT": 6},
    "CatBoost 500xd6": {"its library": 1},
    "forest of 100": {"ORT": 2.5},
}
KERNEL_NAMES = {"avx512": "AVX-512", "avx2": "AVX2"}
BOOSTER_TARGETS = {"ORT": 10, "the fastest peer": 1.5}


def ours_with(kernels, path, frame):
    with mock.patch.object(_native, "Forest", functools.partial(_native.Forest, kernels=kernels)):
        return OnnxClassifier(path, threads=THREADS).fit(frame)


def glue(path):
    """Whole and in batches, reading the probabilities from before any ZipMap."""
    model = onnx.load(path)
    if (last := model.graph.node[-1]).op_type == "ZipMap":
        model.graph.output[1].CopyFrom(onnx.ValueInfoProto(name=last.input[0]))
        del model.graph.node[-1]
    opened, name = session(model.SerializeToString()), model.graph.input[0].name

    def run(frame, size):
        x = frame.to_numpy(np.float32)
        parts = (x[start : start + size] for start in range(0, len(x), size))
        return np.concatenate([opened.run(None, {name: part})[1] for part in parts])

    return {"ORT whole": lambda f: run(f, len(f)), "ORT in batches": lambda f: run(f, GLUE_BATCH)}


def treelite_model(estimator):
    import treelite

    if hasattr(estimator, "booster_"):
        return treelite.frontend.from_lightgbm(estimator.booster_)
    if hasattr(estimator, "get_booster"):
        return treelite.frontend.from_xgboost(estimator.get_booster())
    return treelite.sklearn.import_model(estimator)


def one_dal(estimator, name):
    import daal4py

    daal4py.daalinit(THREADS)
    source = treelite_model(estimator) if "Hist" in name else estimator
    model = daal4py.mb.convert_model(source)
    return lambda frame: model.predict_proba(frame.to_numpy(np.float32))


def compiled_by_lleaves(estimator, name):
    import lleaves

    estimator.booster_.save_model(text := FOLDER / f"{name}.txt")
    model = lleaves.Model(str(text))
    model.compile(cache=str(FOLDER / f"{name}.o"))
    return lambda frame: model.predict(frame, n_jobs=THREADS)


def compiled_by_tl2cgen(estimator, name):
    import tl2cgen

    if not (library := FOLDER / f"{name}.so").exists():
        options = {"parallel_comp": 8, "quantize": 1}
        tl2cgen.export_lib(treelite_model(estimator), "gcc", library, params=options)
    predictor = tl2cgen.Predictor(library, nthread=THREADS)
    dtype = predictor.threshold_type
    return lambda frame: predictor.predict(tl2cgen.DMatrix(frame.to_numpy(dtype), dtype=dtype))


def peers(estimator, name):
    found = {"its library": estimator.predict_proba}
    makers = {"oneDAL": one_dal}
    if "LightGBM 500" in name:  # it takes over ten minutes to compile trees of 255 leaves
        makers["lleaves"] = compiled_by_lleaves
    elif "XGBoost" in name or "Hist" in name:
        makers["TL2cgen"] = compiled_by_tl2cgen
    # A compiler would take hours over the forest, and oneDAL converts only boosted trees.
    for peer, make in makers.items() if "forest" not in name else ():
        try:
            found[peer] = make(estimator, name)
        except Exception as error:
            print(f"  {peer} is left out: {error!r:.100}")
    return found


def check_agreement(name, result, expected):
    """A library that compares in float64 sends a few rows to other leaves than its export does."""
    last = np.asarray(result).reshape(len(expected), -1)[:, -1]
    if np.mean(np.abs(last - expected[:, -1]) > 1e-4) > 0.01:
        raise AssertionError(f"{name} gives other probabilities")


def throughput(name, frame):
    (estimator, path), part = trained(name), frame[:OTHERS_ROWS]
    kernels = [each for each in _native.kernel_sets() if each != "baseline"] or ["baseline"]
    ours = {each: ours_with(each, path, frame).predict_proba for each in kernels}
    ort, others = glue(path), peers(estimator, name)
    expected = ort["ORT whole"](part[:5000])
    for run in ours.values():
        check_close(run(part[:5000]), expected, 1e-6)
    for peer, run in others.items():
        check_agreement(peer, run(part[:5000]), expected)
    contenders = {key: functools.partial(run, frame) for key, run in ours.items()}
    contenders |= {key: functools.partial(run, part) for key, run in (ort | others).items()}
    seconds = alternate(contenders, rounds=3)
    micros = {k: 1e6 * s / (ROWS if k in ours else OTHERS_ROWS) for k, s in seconds.items()}
    print("  microseconds a row:", ", ".join(f"{k} {value:.2f}" for k, value in micros.items()))
    micros["ORT"] = min(micros[each] for each in ort)
    micros["the fastest peer"] = min(micros[each] for each in others)
    for each in kernels:
        for baseline, target in TARGETS.get(name, BOOSTER_TARGETS).items():
            report(f"{each} against {baseline}", micros[baseline] / micros[each], target)
    return micros


def latency(name, frame):
    path = trained(name)[1]
    steps = {
        b: OnnxClassifier(path, threads=THREADS, backend=b).fit(frame) for b in ("auto", "ort")
    }
    for rows, calls in ((1, 200), (100, 20)):
        few = frame[:rows]
        runs = {key: functools.partial(step.predict_proba, few) for key, step in steps.items()}
        seconds = alternate(runs, rounds=7, calls=calls)
        what = f"{rows} rows ({seconds['auto'] * 1e6:.0f} us) against backend='ort'"
        report(what, seconds["ort"] / seconds["auto"], 1)
    opening = {
        "fit": lambda: OnnxClassifier(path, threads=THREADS).fit(frame),
        "ORT": lambda: session(path),
    }
    seconds = alternate(opening, rounds=7)
    what = f"fit ({seconds['fit'] * 1e3:.0f} ms) over ORT's time to open it"
    report(what, seconds["fit"] / seconds["ORT"], 2, at_most=True)


def forest_scoring(path, limit):
    """With a limit of "ORT" it is plain ONNX Runtime."""
    frame = frame_of(OTHERS_ROWS)
    x = np.ascontiguousarray(frame, np.float32)

    def set_up():
        if limit == "ORT":
            opened = session(path)
            return lambda: opened.run(None, {"X": x})[1]
        step = OnnxClassifier(path, threads=THREADS, memory_limit=limit).fit(frame)
        return lambda: step.predict_proba(frame)

    return set_up


def memory(name):
    path = trained(name)[1]
    children = {limit: Child(forest_scoring, path, limit) for limit in ("ORT", None, "44MiB")}
    seconds = alternate(children, rounds=1)
    for limit, child in children.items():
        child.close()
        check_close(child.result, children["ORT"].result, 1e-6)
        peak = child.peak - child.result.nbytes / MIB
        print(f"  {limit or 'no limit'}: peak {peak:.0f} MiB, {seconds[limit]:.2f} s")


def plot(results):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    places = np.arange(len(results))
    for offset, (kernels, label) in zip((-0.2, 0.2), KERNEL_NAMES.items(), strict=True):
        if kernels in _native.kernel_sets():
            gains = [each["its library"] / each[kernels] for each in results.values()]
            axes.bar_label(axes.barh(places + offset, gains, 0.4, label=label), fmt=" %.1fx")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, list(results))
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel("times as fast as the training library's predict_proba")
    axes.legend(loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs" / "trees.png", dpi=110)


def main(wanted):
    warnings.filterwarnings("ignore", "X has feature names")
    frame, results = frame_of(ROWS), {}
    for name in MODELS:
        if not wanted or any(part in name for part in wanted):
            print(name, flush=True)
            results[name] = throughput(name, frame)
            latency(name, frame)
            if "forest" in name:
                memory(name)
    if not wanted:
        plot(results)


if __name__ == "__main__":
    main(sys.argv[1:])
