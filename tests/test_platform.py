"""What differs between operating systems: paths, open files and the console."""

import os
import pickle
import pickletools
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from onnxtransform import ModelError, OnnxTransformer, OnnxTransformWarning, compress
from onnxtransform._cli.main import main
from tests.helpers import ROOT, assert_close, mlp, model, plain_ort, rows_of, save
from tests.marks import needs_posix
from tests.systems import IS_WINDOWS

NET, X = mlp(200, 200, 4), rows_of(6, 200)
EXPECTED = plain_ort(NET, {"x0": X})[0]
AWKWARD = "Modèles d'été 模型 🙂"


@pytest.mark.parametrize(
    ("folder", "files", "pattern"),
    [
        ("native", "*.*", r"#\s*(if|elif)"),
        (
            "src",
            "*.py",
            r"sys\.platform|os\.name\b|platform\.system|register_at_fork|import (psutil|resource|fcntl)\b",
        ),
    ],
)
def test_only_the_platform_layer_asks_which_system_it_is_on(folder, files, pattern):
    asking = [
        path for path in (ROOT / folder).rglob(files) if re.search(pattern, path.read_text("utf-8"))
    ]
    assert {path.parent.name.lstrip("_") for path in asking} == {"platform"}


def test_a_path_may_hold_any_letters(tmp_path, backend):
    folder = tmp_path / AWKWARD
    save(NET, tmp_path / "plain" / "m.onnx", location="weights")
    (tmp_path / "plain").rename(folder)
    path = (folder / "m.onnx").rename(folder / f"{AWKWARD}.onnx")
    step = OnnxTransformer(path, backend=backend, cache=folder / AWKWARD, embed_model=False)
    assert_close(step.fit_transform(X), EXPECTED)
    assert_close(pickle.loads(pickle.dumps(step)).transform(X), EXPECTED)
    assert any((folder / AWKWARD).iterdir())
    compress(path, half := folder / f"half {AWKWARD}.onnx", weights="float16")
    assert_close(OnnxTransformer(half, backend=backend).transform(X), EXPECTED, 1e-2)


def test_a_pickle_holds_no_path_class_and_gives_paths_back(tmp_path):
    step = OnnxTransformer(save(NET, tmp_path / "m.onnx"), cache=tmp_path / "rows").fit(X)
    data = pickle.dumps(step)
    assert not [word for _, word, _ in pickletools.genops(data) if str(word).startswith("pathlib")]
    assert pickle.loads(data).get_params() == step.get_params()


@needs_posix("foreign drive letters")
def test_a_drive_letter_is_not_taken_for_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match=r"'C:/Models/m\.onnx' does not exist"):
        OnnxTransformer("C:/Models/m.onnx").fit(X)
    with pytest.warns(OnnxTransformWarning, match="Windows path"):
        assert_close(OnnxTransformer(NET, cache="C:/Rows").transform(X), EXPECTED)
    assert not os.listdir()


@pytest.mark.parametrize("external", [{}, {"location": "weights"}])
def test_the_owner_can_move_replace_and_delete_a_model_in_use(tmp_path, backend, external):
    path = save(NET, tmp_path / "a" / "m.onnx", **external)
    step = OnnxTransformer(path, backend=backend, stream_options={"cache": False})
    assert_close(step.fit_transform(X), EXPECTED)
    path.parent.rename(tmp_path / "b").rename(path.parent)
    assert_close(step.transform(X), EXPECTED)
    other = mlp(200, 200, 4, seed=3)
    for file in save(other, tmp_path / "new" / "m.onnx", **external).parent.iterdir():
        file.replace(path.with_name(file.name))
    assert_close(step.fit_transform(X), plain_ort(other, {"x0": X})[0])
    shutil.rmtree(path.parent)
    if IS_WINDOWS and backend == "stream":
        with pytest.raises(ModelError, match="does not exist"):
            step.transform(X)
    else:
        assert_close(step.transform(X), plain_ort(other, {"x0": X})[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "shown"), [(None, "größe 模型"), ("ascii", r"gr\xf6\xdfe \u6a21\u578b")]
)
def test_the_command_line_prints_any_name(tmp_path, encoding, shown):
    proto = model("(float[N] x) => (y) { y = Neg(x) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "größe 模型"
    path = save(proto, tmp_path / "m.onnx").rename(tmp_path / f"{AWKWARD}.onnx")
    pd.DataFrame({"größe 模型": [1.0, None]}).to_parquet(tmp_path / "in.parquet")
    environment = (
        os.environ | {"LC_ALL": "C.UTF-8"} | ({"PYTHONIOENCODING": encoding} if encoding else {})
    )

    def run(*arguments):
        command = [sys.executable, "-m", "onnxtransform", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment)

    assert shown in run("describe", path).stdout
    failed = run("run", path, tmp_path / "in.parquet", tmp_path / "out.csv", "--keep", "模")
    assert failed.returncode == 1 and shown in failed.stderr and "Traceback" not in failed.stderr


def test_a_result_is_kept_if_its_target_cannot_be_replaced(tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise PermissionError

    path = save(model("(float[N] x) => (y) { y = Neg(x) }"), tmp_path / "m.onnx")
    pd.DataFrame({"x": [1.0]}).to_parquet(source := tmp_path / "in.parquet")
    if not IS_WINDOWS:
        monkeypatch.setattr(os, "replace", refuse)
    with open(target := tmp_path / "out.parquet", "w"):
        assert main(["run", *map(str, (path, source, target))]) == 1
    (kept,) = tmp_path.glob("*.part")
    assert kept.name in capsys.readouterr().err
    assert pd.read_parquet(kept).y.tolist() == [-1]


def test_an_older_compressed_graph_never_meets_new_weights(tmp_path, monkeypatch):
    def stop_at_the_graph(source, destination, replace=os.replace):
        if destination.suffix == ".onnx":
            raise KeyboardInterrupt
        replace(source, destination)

    target = compress(NET, tmp_path / "small.onnx", weights="int8")
    monkeypatch.setattr(os, "replace", stop_at_the_graph)
    with pytest.raises(KeyboardInterrupt):
        compress(NET, target, weights="float16")
    assert not target.exists()
