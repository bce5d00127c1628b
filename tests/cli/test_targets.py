"""What ``run`` may write to, and what it leaves behind."""

import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from onnxtransform._cli.main import main
from onnxtransform._platform.atomic import replacing
from tests.helpers import mlp, model, rows_of, save
from tests.marks import needs_symlinks
from tests.tables.lazy.cases import DOUBLE, numbers
from tests.text_models import save_encoder


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(DOUBLE, tmp_path / "m.onnx")
    pq.write_table(numbers(3), "in.parquet")
    return tmp_path


def assert_refused(capsys, model, source, target, *flags):
    """Both as OUTPUT and as the rejects."""
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for targets in ([target], ["fine.csv", "--rejects", target]):
        assert main(["run", str(model), source, *targets, *flags]) == 1
        assert "would overwrite" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_the_two_files_are_not_one(capsys):
    for name in ("out.csv", "OUT.csv"):  # most Macs take these for one file
        assert main(["run", "m.onnx", "in.parquet", "out.csv", "--rejects", name]) == 1
        assert "--rejects would overwrite" in capsys.readouterr().err


def test_the_input_and_the_model_are_not_overwritten(capsys):
    assert_refused(capsys, "m.onnx", "in.parquet", "./in.parquet")
    os.link("m.onnx", "m.arrow")
    assert_refused(capsys, "m.onnx", "in.parquet", "m.arrow")


def test_the_weights_are_not_overwritten(folder, capsys):
    save(mlp(40, 40), folder / "m.onnx", location="weights.txt")
    pq.write_table(
        numbers(2).select([]).append_column("x0", [rows_of(2, 40).tolist()]), "in.parquet"
    )
    assert_refused(capsys, "m.onnx", "in.parquet", "weights.txt")


@needs_symlinks
def test_no_link_leads_to_a_file_that_is_read(folder, capsys):
    Path("in").mkdir()
    Path("in/part.parquet").symlink_to(folder / "in.parquet")
    assert_refused(capsys, "m.onnx", "in", "in.parquet")
    path = save_encoder(folder, model("(int64[N,T] input_ids) => (y) { y = Neg(input_ids) }"))
    Path("link.csv").symlink_to(folder / "tokenizer.json")
    Path("texts.csv").write_text("t\na\n")
    assert_refused(capsys, path, "texts.csv", "link.csv", "--inputs", '{"Text": "t"}')


def test_a_name_of_many_wide_letters():
    name = "模" * 80 + ".csv"
    assert main(["run", "m.onnx", "in.parquet", name]) == 0
    assert Path(name).read_text().split() == ['"y"', "0", "2", "4"]


def test_the_next_run_removes_an_abandoned_part_but_not_one_in_use(folder):
    others = [Path(".other.csv.0123abcd.part"), Path(".out.csv.notes.part")]
    for path in (*others, abandoned := Path(".out.csv.0123abcd.part")):
        path.touch()
    with replacing(folder / "out.csv") as file:
        assert main(["run", "m.onnx", "in.parquet", "out.csv"]) == 0
        file.write(b"later")
    assert Path("out.csv").read_text() == "later"
    assert not abandoned.exists() and all(map(Path.exists, others))
