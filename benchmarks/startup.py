"""What a fresh process pays before its first row, beside the libraries that it cannot do without.

Usage: python -m benchmarks.startup
"""

import compileall
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import onnxtransform
from benchmarks.harness import alternate, check_close, report

ROWS, COLUMNS = 1000, 30
PEAK = "\nfrom tests.systems import peak\nprint(peak())"
LIBRARIES = "import numpy, pyarrow, onnx, onnxruntime, sklearn.base\n"
PREDICT = """
import sys, numpy
from onnxtransform import OnnxClassifier
rows = numpy.load(sys.argv[1] + "/rows.npy")
labels = OnnxClassifier(sys.argv[1] + "/m.onnx").fit(rows).predict(rows)
numpy.save(sys.argv[1] + "/labels.npy", labels)
"""
RUN = """
import sys
from onnxtransform._cli.entry import start
files = [f"{sys.argv[1]}/{name}" for name in ("m.onnx", "in.parquet", "out.parquet")]
sys.argv[1:] = ["run", *files]
assert start() == 0
"""
BARE_RUN = """
import sys, numpy, onnxruntime, pyarrow as pa, pyarrow.parquet as pq
rows = numpy.column_stack(pq.read_table(sys.argv[1] + "/in.parquet").columns).astype("float32")
labels, _ = onnxruntime.InferenceSession(sys.argv[1] + "/m.onnx").run(None, {"X": rows})
pq.write_table(pa.table({"label": labels}), sys.argv[1] + "/bare.parquet")
"""


def python(*arguments):
    root = Path(__file__).parents[1]
    return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=root, text=True)


def write_files(folder):
    values = np.random.default_rng(0).standard_normal((ROWS, COLUMNS))
    logistic = LogisticRegression().fit(values, values[:, 0] > 0)
    proto = to_onnx(logistic, values[:1].astype(np.float32), options={"zipmap": False})
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    np.save(folder / "rows.npy", values)
    pq.write_table(pa.table([*values.T], [f"f{i}" for i in range(COLUMNS)]), folder / "in.parquet")
    return logistic.predict(values), logistic.predict_proba(values)


def help_text():
    contenders = {
        "empty Python": lambda: python("-c", "pass"),
        "--help": lambda: python("-m", "onnxtransform", "--help"),
    }
    seconds = alternate(contenders, 5)
    print("help: " + ", ".join(f"{name} {each:.3f} s" for name, each in seconds.items()))
    report("--help", seconds["--help"], 0.3, " s", at_most=True)


def first_predict(folder, labels):
    scripts = {"the libraries": LIBRARIES, "first predict": PREDICT}
    contenders = {
        name: functools.partial(python, "-c", code, folder) for name, code in scripts.items()
    }
    seconds = alternate(contenders, 4)
    assert np.array_equal(np.load(folder / "labels.npy"), labels)
    print("a fresh process: " + ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items()))
    extra = seconds["first predict"] - seconds["the libraries"]
    report("first predict, over importing the libraries", extra, 0.2, " s", at_most=True)


def whole_process(folder, probabilities):
    scripts = {
        "run on Parquet": RUN,
        "a script with only Arrow and ONNX Runtime": BARE_RUN,
        "the command, before it opens a model": (
            "from onnxtransform._cli.hidden_modules import hide_unused_modules\n"
            "hide_unused_modules()\nimport onnxtransform._cli.main"
        ),
        "Python, before transform opens a model": "from onnxtransform import OnnxTransformer",
        "the libraries alone": LIBRARIES,
    }
    peaks = {name: float(python("-c", code + PEAK, folder)) for name, code in scripts.items()}
    check_close(np.column_stack(pq.read_table(folder / "out.parquet").columns[1:]), probabilities)
    print("peak RSS of the whole process:")
    for name, each in peaks.items():
        print(f"  {name:58} {each:7.0f} MiB")
    report(f"run on {ROWS} rows of Parquet", peaks["run on Parquet"], 140, " MiB", at_most=True)


if __name__ == "__main__":
    compileall.compile_dir(Path(onnxtransform.__file__).parent, quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as name:
        labels, probabilities = write_files(Path(name))
        help_text()
        whole_process(Path(name), probabilities)  # first, since it also warms the file cache
        first_predict(Path(name), labels)
