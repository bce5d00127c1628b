"""Pickles that move between systems.

`python -m tests.estimators.exchange FOLDER` writes this system's pickles there, each with its own
result, and then checks those of every system that has written some.
"""

import pickle
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from onnxtransform import Input, OnnxTransformer, Output
from tests.decoders import Decoder
from tests.encoders import Encoder
from tests.estimators import saved
from tests.execution.trees.test_large import complete_trees
from tests.helpers import assert_close, mlp, rows_of

ROWS = rows_of(300, 4)
IDS = pa.table({"ids": [[5, 1, 9], [2], list(range(20))]})
NATIVE = {"matrices": ROWS, "forest": ROWS, "encoder": IDS, "int4-decoder": IDS}
"""The tables of steps whose kernels differ between processors."""


def native_steps(scratch):
    tokens = {
        "inputs": {"input_ids": Input("ids", pad=0, mask="attention_mask")},
        "backend": "stream",
    }
    return {
        "matrices": OnnxTransformer(mlp(4, 300, 70), backend="stream"),
        "forest": OnnxTransformer(complete_trees(20, 6, n_targets=1)),
        "encoder": OnnxTransformer(Encoder().model(), outputs=Output("y", pool="mean"), **tokens),
        "int4-decoder": OnnxTransformer(
            Decoder().save(scratch / "model.onnx"), outputs=Output("logits", pool="last"), **tokens
        ),
    }


def write(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, case in saved.CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            step, data, _ = case(Path(scratch))
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(step.fit(data)))
    with tempfile.TemporaryDirectory() as scratch:
        for name, step in native_steps(Path(scratch)).items():
            np.save(folder / name, np.asarray(step.fit_transform(NATIVE[name])))
            assert step.plan_.native, name
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(step))


def check(folder):
    for name in saved.CASES:
        with tempfile.TemporaryDirectory() as scratch:
            saved.check(folder / f"{name}.pickle", Path(scratch))
    for name, data in NATIVE.items():
        step = pickle.loads((folder / f"{name}.pickle").read_bytes())
        assert_close(np.asarray(step.transform(data)), np.load(folder / f"{name}.npy"), 1e-5)


if __name__ == "__main__":
    home, system = Path(sys.argv[1]), sysconfig.get_platform()
    write(home / system)
    for each in sorted(home.iterdir()):
        check(each)
        print(f"The pickles of {each.name} give the same results on {system}.")
