"""A script for an installation without extras: the core works, and each extra says what it needs."""

import contextlib
import io
import pickle
import tempfile
from pathlib import Path

import onnx
import pandas as pd
import pyarrow as pa
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from onnxtransform import Audio, Image, OnnxRegressor, OnnxTransformer, Text, describe, to_onnx
from onnxtransform._cli.main import main


def model(kind):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> g ({kind} x) => ({kind} y) {{ y = Neg(x) }}'
    )


class Registered(PCA):
    """A step that only skl2onnx can convert, through a converter of the user's."""

    def transform(self, X):
        return -super().transform(X)

    def onnx_converter(self):
        raise AssertionError("skl2onnx is not installed, and nothing else calls this")


def check_core(frame):
    for backend in ("ort", "stream"):
        step = pickle.loads(pickle.dumps(OnnxTransformer("m.onnx", backend=backend).fit(frame)))
        assert step.transform(frame).y.tolist() == [-1, -2]
    assert step.transform(pa.table(frame).to_reader()).read_all()["y"].to_pylist() == [-1, -2]
    assert OnnxRegressor(to_onnx(step, frame)).fit(frame).predict(frame).tolist() == [-1, -2]
    scaled = OnnxTransformer(to_onnx(StandardScaler().fit(frame), frame)).fit_transform(frame)
    assert scaled.to_numpy().tolist() == [[-1], [1]]
    frame.to_parquet("in.parquet")
    assert main(["run", "m.onnx", "in.parquet", "out.csv"]) == 0


def check_extras(frame):
    Path("tokenizer.json").write_text("{}")
    uses = {
        "hub": lambda: describe("hf://owner/repo/model.onnx"),
        "text": lambda: OnnxTransformer(model("int64[N,T]"), inputs=Text(0, tokenizer=".")).fit(
            ["a"]
        ),
        "image": lambda: OnnxTransformer(model("float[N,3,2,2]"), inputs=Image(0)).fit(["a.png"]),
        "audio": lambda: OnnxTransformer(model("float[N,T]"), inputs=Audio(0)).fit(["a.wav"]),
        "polars": lambda: OnnxTransformer("m.onnx").set_output(transform="polars").transform(frame),
        "export": lambda: to_onnx(Registered().fit(frame), frame),
        "csv": lambda: main(["run", "m.onnx", "out.csv", "again.csv"]),
    }
    for extra, use in uses.items():
        with contextlib.redirect_stderr(io.StringIO()) as message:
            try:
                use()
            except ImportError as error:
                message.write(str(error))
        assert f"pip install '.[{extra}]'" in message.getvalue(), (extra, message.getvalue())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        onnx.save(model("float[N]"), "m.onnx")
        check_core(pd.DataFrame({"x": [1.0, 2.0]}))
        check_extras(pd.DataFrame({"x": [1.0, 2.0]}))
    print("The core works without extras.")
