"""The other libraries that give SHAP values, each on all cores."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import catboost
import daal4py
import joblib
import numpy as np
import shap
import xgboost
from woodelf import WoodelfExplainer
from woodelf.core.trees.decision_trees_ensemble import DecisionTreesEnsemble
from woodelf.core.trees.parse_models import load_decision_tree_ensemble_model

from benchmarks.harness import THREADS


class Peer(NamedTuple):
    """A slow peer explains only the frame's first rows."""

    rows: int
    run: Callable[[], object]
    values: Callable[[], np.ndarray]
    """Give a column for each feature, once the peer has run."""


def _peer(rows, explain):
    last = {}
    return Peer(rows, lambda: last.update(values=explain()), lambda: last["values"])


def _in_processes(function, arguments):
    return joblib.Parallel(THREADS)(joblib.delayed(function)(*each) for each in arguments)


def lightgbm_itself(estimator, frame):
    x = frame[:1000].to_numpy()
    return _peer(len(x), lambda: estimator.predict(x, pred_contrib=True)[:, :-1])


def xgboost_itself(estimator, frame):
    x, booster = frame[:1000].to_numpy(), estimator.get_booster()
    return _peer(len(x), lambda: booster.predict(xgboost.DMatrix(x), pred_contribs=True)[:, :-1])


def catboost_itself(estimator, frame):
    """It gets all rows, since it first computes a table for each leaf."""

    def explain():
        pool = catboost.Pool(frame.to_numpy(np.float32))
        values = estimator.get_feature_importance(pool, "ShapValues", thread_count=THREADS)
        return values[:, :-1]

    return _peer(len(frame), explain)


def tree_explainer(estimator, frame):
    """It has one thread and releases no lock, so each core gets a process with some of the rows."""
    x, explainer = frame[: 8 * THREADS].to_numpy(), shap.TreeExplainer(estimator)
    parts = [(part, None, None, False, False) for part in np.array_split(x, THREADS)]
    return _peer(len(x), lambda: np.vstack(_in_processes(explainer.shap_values, parts))[:, :, 1])


def one_dal(estimator, frame):
    daal4py.daalinit(THREADS)
    model, x = daal4py.mb.convert_model(estimator), frame[:4000].to_numpy(np.float32)
    return _peer(len(x), lambda: model.predict(x, pred_contribs=True)[:, :-1])


def _woodelf_values(trees, frame):
    return WoodelfExplainer(DecisionTreesEnsemble(trees)).shap_values(frame, verbose=False)


def woodelf(estimator, frame):
    """It has one thread and a fixed cost for each tree, so each core gets some of the trees."""
    trees = load_decision_tree_ensemble_model(estimator, list(frame.columns)).trees
    parts = [(trees[first::THREADS], frame) for first in range(THREADS)]
    return _peer(len(frame), lambda: sum(_in_processes(_woodelf_values, parts)))


def newer_xgboost(version, estimator, frame):
    """From 3.3 on it needs Python 3.12, which has to be on the PATH."""
    folder, x = tempfile.TemporaryDirectory(), frame[:5000].to_numpy(np.float32)
    model, rows, result = (Path(folder.name, name) for name in ("model.ubj", "x.npy", "y.npy"))
    estimator.get_booster().save_model(model)
    np.save(rows, x)
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", "--isolated"]
    command += ["--no-python-downloads", "--python", ">=3.12", "--with", f"xgboost-cpu=={version}"]
    command += [Path(__file__).with_name("xgboost_peer.py"), model, rows, result, str(THREADS)]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    if not child.stdout.readline().startswith(version):
        raise RuntimeError(f"XGBoost {version} did not start")

    def run():
        print(file=child.stdin, flush=True)
        child.stdout.readline()

    def values():
        with folder:
            child.communicate()
            return np.load(result)[:, :-1]

    return Peer(len(x), run, values)
