"""Tiny models built in code, and ways to read results that do not use the code under test."""

import subprocess
import sys
import textwrap
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pandas as pd
import polars as pl
import pytest
from packaging.version import Version

ROOT = Path(__file__).parent.parent


def skip_up_to(package, release, because):
    """For what another library cannot do in this minor release or before, with or without us."""
    if Version(version(package)).release[:2] <= Version(release).release:
        pytest.skip(f"{package} {release} {because}")


def model(text, opset=21, **constants):
    """A model from ONNX's text syntax, starting at the graph's signature."""
    imports = f'"" : {opset}, "ai.onnx.ml" : 3, "com.microsoft" : 1, "local" : 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}")
    for name, value in constants.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto


def identity(kind):
    return model(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")


def weights(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape) / shape[0] ** 0.5
    return values.astype(np.float32)


def rows_of(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def mlp(*widths, seed=0):
    layers = range(len(widths) - 1)
    body = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(m{i})" for i in layers)
    signature = f"(float[N,{widths[0]}] x0) => (float[N,{widths[-1]}] y)"
    constants = {f"w{i}": weights(*widths[i : i + 2], seed=seed + i) for i in layers}
    return model(f"{signature} {{ {body} y = Identity(x{len(layers)}) }}", **constants)


def save(proto, path, **external):
    """Saves a copy, since onnx.save empties the tensors that it writes out."""
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(copy, path, save_as_external_data=bool(external), **external)
    return path


def plain_ort(source, feeds, threads=0, **config):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # On Arm, that library would round MatMulNBits' activations by row, and not by block.
    options.add_session_config_entry("mlas.disable_kleidiai", "1")
    for key, value in config.items():
        options.add_session_config_entry(f"session.{key}", value)
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return ort.InferenceSession(source, options).run(None, feeds)


def assert_close(result, expected, share=1e-4):
    """Within a share of the largest expected value."""
    expected = np.asarray(expected)
    result = np.asarray(result, float).reshape(expected.shape)
    np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.nanmax(np.abs(expected)))


def _plain(value):
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if value is pd.NA or (isinstance(value, float) and value != value) else value


def columns(result):
    """{name: plain Python cells} from a table of any library, with None for null and NaN."""
    if isinstance(result, pd.DataFrame):
        found = {name: result[name].tolist() for name in result}
    elif isinstance(result, pl.DataFrame):
        found = result.to_dict(as_series=False)
    else:
        found = result.to_pydict(maps_as_pydicts="strict")
    return {name: _plain(cells) for name, cells in found.items()}


def run_python(code, *arguments, timeout=120, **options):
    """The output of a script in a new process, which must succeed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, **{"cwd": ROOT, **options}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
