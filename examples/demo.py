"""Train, export, score and pickle a small model, then stream a large one inside a memory limit."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import psutil
import pyarrow as pa
from onnx import TensorProto, helper
from sklearn.pipeline import make_pipeline

from onnxtransform import OnnxTransformer

LIMIT_MIB, WIDTH, LAYERS = 64, 4096, 6


def score_a_table(folder: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn.datasets import load_wine
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    wines, labels = load_wine(return_X_y=True, as_frame=True)
    trained = make_pipeline(StandardScaler(), LogisticRegression()).fit(wines, labels)
    path = folder / "wine.onnx"
    onnx.save(to_onnx(trained, wines[:1].to_numpy(np.float32)), path)

    table = wines.assign(bottle=[f"no. {row}" for row in wines.index])
    saved = pickle.dumps(make_pipeline(OnnxTransformer(path, keep=["bottle"])).fit(table))
    path.unlink()  # the pickle carries the model
    pipeline = pickle.loads(saved)

    scores = pipeline.transform(table)
    print(scores.iloc[::60].to_string(), end="\n\n")
    error = np.abs(scores.iloc[:, 2:] - trained.predict_proba(wines)).max(axis=None)
    print(f"Largest difference from scikit-learn: {error:.1e}")
    print(f"An Arrow table gives: {pipeline.transform(pa.table(table)).column_names}\n")


def write_large_model(path: Path) -> None:
    random = np.random.default_rng(0)
    nodes, tensors = [], []
    for layer in range(LAYERS):
        name = f"weight{layer}"
        (random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5).tofile(path.parent / name)
        tensors.append(TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH]))
        tensors[-1].data_location = TensorProto.EXTERNAL
        tensors[-1].external_data.add(key="location", value=name)
        nodes.append(helper.make_node("MatMul", [f"x{layer}", name], [f"sum{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"sum{layer}"], [f"x{layer + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["rows", WIDTH])
        for i in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "large", [first], [last], tensors)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )


def peak_mib() -> float:
    """This process's peak resident size, as the operating system reports it."""
    if psutil.WINDOWS:
        return psutil.Process().memory_info().peak_wset / 2**20
    if psutil.MACOS:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def stream(path: Path) -> None:
    rows = np.random.default_rng(1).standard_normal((64, WIDTH), np.float32)
    before = peak_mib()
    step = OnnxTransformer(path, memory_limit=f"{LIMIT_MIB}MiB").fit(rows)
    result = step.transform(rows)
    added = peak_mib() - before

    expected = rows
    for layer in range(LAYERS):
        weight = np.fromfile(path.parent / f"weight{layer}", np.float32).reshape(WIDTH, WIDTH)
        expected = np.tanh(expected @ weight)
    print(step.plan_, end="\n\n")
    print(f"Largest difference from NumPy: {np.abs(result - expected).max():.1e}")
    print(
        f"Model: {LAYERS * WIDTH**2 * 4 / 2**20:.0f} MiB. Limit: {LIMIT_MIB} MiB. Measured "
        f"peak memory: {added:.0f} MiB."
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        stream(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            score_a_table(Path(scratch))
            write_large_model(Path(scratch, "large.onnx"))
            sys.stdout.flush()
            # A new process, whose peak owes nothing to the work above.
            subprocess.run([sys.executable, __file__, Path(scratch, "large.onnx")], check=True)
