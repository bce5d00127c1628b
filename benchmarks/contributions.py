"""SHAP values from a pandas frame, beside the libraries that trained the models and their peers.

Usage: python -m benchmarks.contributions [part of a model's name] ...

All times are for one row, since the slow contenders explain only the first rows.
"""

import functools
import sys
import warnings
from unittest import mock

import numpy as np

from benchmarks import contribution_peers as peers
from benchmarks.harness import THREADS, alternate, check_close, report
from benchmarks.tree_models import frame_of, trained
from onnxtransform import OnnxClassifier, _native, to_onnx
from onnxtransform._execution.contributions import trees

ROWS = {"forest of 100": 2000}
USUAL_ROWS = 100_000
# The first of each model's contenders gives the expected values.
PEERS = {
    "LightGBM 500x31": {
        "its library": peers.lightgbm_itself,
        "Woodelf": peers.woodelf,
        "oneDAL": peers.one_dal,
    },
    "XGBoost 300xd6": {
        "its library": peers.xgboost_itself,
        "Woodelf": peers.woodelf,
        "oneDAL": peers.one_dal,
        "XGBoost 3.3": functools.partial(peers.newer_xgboost, "3.3.0"),
        "XGBoost 3.4": functools.partial(peers.newer_xgboost, "3.4.1"),
    },
    "CatBoost 500xd6": {"its library": peers.catboost_itself},
    "forest of 100": {"shap": peers.tree_explainer},
}
TARGETS = {"CatBoost 500xd6": {"its library": 3}, "forest of 100": {"shap": 20}}
BOOSTER_TARGETS = {"its library": 80, "the fastest peer": 4}


def ours_with(kernels, model, frame):
    chosen = functools.partial(_native.TreeShap, kernels=kernels)
    with mock.patch.object(trees._native, "TreeShap", chosen):
        classifier = OnnxClassifier(model, threads=THREADS).fit(frame)
        classifier.contributions(frame[:1000])
    return classifier.contributions


def check_same_job(peer, values, ours):
    """A peer may be wrong on a few rows: Woodelf differs from XGBoost itself on one in 8,000."""
    differs = np.abs(values - ours).max(axis=1) > 1e-5 * np.abs(ours).max()
    if differs.mean() > 1e-3:
        raise AssertionError(f"{peer} differs on {differs.sum()} of {len(values)} rows")
    if differs.any():
        print(f"  {peer} differs on {differs.sum()} of {len(values)} rows")


def throughput(name):
    estimator = trained(name)[0]
    # Every contender reads float32 exactly, so all send a row to the same leaves.
    frame = frame_of(ROWS.get(name, USUAL_ROWS)).astype(np.float32).astype(np.float64)
    model = to_onnx(estimator, frame[:1000].to_numpy())
    kernels = [each for each in ("avx512", "avx2") if each in _native.kernel_sets()]
    ours = {each: ours_with(each, model, frame) for each in kernels or _native.kernel_sets()[:1]}
    others = {key: make(estimator, frame) for key, make in PEERS[name].items()}
    contenders = {key: functools.partial(explain, frame) for key, explain in ours.items()}
    seconds = alternate(contenders | {key: peer.run for key, peer in others.items()}, rounds=3)

    results = [explain(frame).to_numpy()[:, :-1] for explain in ours.values()]
    expected, *of_peers = (np.asarray(peer.values()) for peer in others.values())
    error = max(check_close(each[: len(expected)], expected, 1e-5) for each in results)
    for key, values in zip(list(others)[1:], of_peers, strict=True):
        check_same_job(key, values, results[0][: len(values)])
    rows = dict.fromkeys(ours, len(frame)) | {key: peer.rows for key, peer in others.items()}
    micros = {key: 1e6 * seconds[key] / rows[key] for key in seconds}
    print("  microseconds a row:", ", ".join(f"{k} {value:.1f}" for k, value in micros.items()))
    print(f"  largest difference: {error:.1e} of the largest contribution")
    micros["the fastest peer"] = min(micros[each] for each in others)
    for each in ours:
        for baseline, target in TARGETS.get(name, BOOSTER_TARGETS).items():
            report(f"{each} against {baseline}", micros[baseline] / micros[each], target)


def main(wanted):
    warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
    for name in PEERS:
        if not wanted or any(part in name for part in wanted):
            print(name, flush=True)
            throughput(name)


if __name__ == "__main__":
    main(sys.argv[1:])
