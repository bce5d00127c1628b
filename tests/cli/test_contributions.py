"""``run --contributions``."""

import shlex

import pandas as pd
import pytest

from onnxtransform._cli.main import main
from tests.helpers import assert_close, save
from tests.tasks.contributions.cases import NAMES, PEOPLE, boosted, without_record
from tests.test_startup import COMMAND, NOT_FOR_THE_SHELL, imported_by


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(boosted()[0], tmp_path / "m.onnx")
    save(without_record(boosted()[0]), tmp_path / "old.onnx")
    for name in ("in.csv", "train.csv"):
        PEOPLE.assign(id=range(200)).to_csv(name, index=False)


def run(flags, model="m.onnx", output="out.csv"):
    return main(["run", model, "in.csv", output, *shlex.split(flags)])


def test_they_follow_the_kept_columns_and_the_other_outputs():
    assert run("--contributions --keep id --outputs label") == 0
    result = pd.read_csv("out.csv")
    assert list(result) == ["id", "label", *NAMES]
    assert_close(result[NAMES], boosted()[2], 1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--contributions --target no --background train.csv",
        """--outputs '{"Contributions": {"target": "no", "background": "train.csv"}}'""",
    ],
)
def test_a_target_and_a_background(flags):
    assert run(flags, "old.onnx") == 0
    assert_close(pd.read_csv("out.csv"), -boosted()[2], 1e-5)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--contributions", "--background FILE"),
        ("--target no", "add --contributions"),
        ("--contributions --target maybe", "--target 'maybe' is not a class"),
        ("--contributions --background gone.csv", "no file 'gone.csv'"),
    ],
)
def test_mistakes_are_worded_with_flags(capsys, flags, words):
    assert run(flags, "old.onnx") == 1
    assert words in capsys.readouterr().err


def test_the_background_is_never_overwritten(tmp_path, capsys):
    before = (tmp_path / "train.csv").read_bytes()
    assert run("--contributions --background train.csv", output="train.csv") == 1
    assert "the background" in capsys.readouterr().err
    assert (tmp_path / "train.csv").read_bytes() == before


def test_a_bad_row_is_rejected_from_the_input_but_not_from_the_background(capsys):
    PEOPLE.assign(city=PEOPLE.city.mask(PEOPLE.index == 100, "Rome")).to_csv("in.csv", index=False)
    assert run("--contributions --rejects bad.csv --background train.csv") == 0
    assert pd.read_csv("bad.csv").row.tolist() == [100]
    assert_close(pd.read_csv("out.csv"), boosted()[2][PEOPLE.index != 100], 1e-5)
    assert run("--contributions --rejects bad.csv --background in.csv") == 1
    assert "100 of the background" in capsys.readouterr().err


@pytest.mark.slow
def test_explaining_imports_no_further_library(tmp_path):
    files = [tmp_path / name for name in ("old.onnx", "in.csv", "out.csv", "train.csv")]
    arguments = "run", *files[:3], "--contributions", "--background", files[3]
    assert not imported_by(COMMAND, *arguments) & NOT_FOR_THE_SHELL
