"""``run`` says how many values the model has no category for."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onnxtransform._cli.main import main
from tests.helpers import model, save
from tests.scorer.audit.tables import encoder_model
from tests.test_startup import COMMAND, NOT_FOR_THE_SHELL, imported_by

CSV = "id,city\n1,Oslo\n2,oslo\n3,Oslo\n4,Bergen \n5,oslo\n6,Bergen\n"
REPORT = "Unknown: 3 values that the model has no category for.\n  3 in 'city', most often 'oslo', 'Bergen '\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(encoder_model(), tmp_path / "m.onnx")
    (tmp_path / "in.csv").write_text(CSV)
    return tmp_path


def test_the_count_goes_to_stderr_and_leaves_the_output_alone(capsys):
    assert main(["run", "m.onnx", "in.csv", "out.parquet"]) == 0
    assert capsys.readouterr() == ("", REPORT)
    assert pq.read_table("out.parquet").to_pydict()["y_2"] == [1, 0, 1, 0, 0, 0]


def test_nothing_is_said_if_all_values_are_known(capsys):
    pq.write_table(pa.table({"city": ["Oslo", None]}), "in.parquet")
    assert main(["run", "m.onnx", "in.parquet", "out.csv", "--handle-missing", "propagate"]) == 0
    assert capsys.readouterr() == ("", "")


def test_a_rejected_value_counts_once_and_an_unreadable_line_not_at_all(folder, capsys):
    save(encoder_model(zeros=0), folder / "m.onnx")
    (folder / "in.csv").write_text(CSV + "7,x,y\n8,Oslo\n")
    assert main(["run", "m.onnx", "in.csv", "out.csv", "--rejects", "bad.csv"]) == 0
    assert capsys.readouterr().err.startswith(REPORT + "Rejected: 4 rows")


def test_a_value_cannot_act_on_the_terminal(capsys):
    cities = ["\x1b[2J\n", "\x1b[2J\n", "Oslo\u00a0", "\u202e" + "x" * 10**5]
    pq.write_table(pa.table({"city": cities}), "in.parquet")
    assert main(["run", "m.onnx", "in.parquet", "out.csv"]) == 0
    line = capsys.readouterr().err.splitlines()[1]
    assert line.startswith(r"  4 in 'city', most often '\x1b[2J\n', 'Oslo\xa0', '\u202exx")
    assert len(line) < 120


def test_an_accent_that_is_a_character_of_its_own_shows(capsys):
    pq.write_table(pa.table({"city": ["Sa\u0303o", "Sa\u0303o", "Malm\xf6"]}), "in.parquet")
    assert main(["run", "m.onnx", "in.parquet", "out.csv"]) == 0
    assert "most often 'Sa\\u0303o', 'Malm\xf6'\n" in capsys.readouterr().err


def test_numbers_in_csv_are_judged_as_numbers(folder, capsys):
    text = "(int64[N] size) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [10]>(size) }"
    save(model(text), folder / "m.onnx")
    (folder / "in.csv").write_text("size\n10\n010\n10.0\n11\nNA\nten\n")
    assert main(["run", "m.onnx", "in.csv", "out.csv", "--rejects", "bad.csv"]) == 0
    assert "\n  2 in 'size', most often '11', 'ten'\n" in capsys.readouterr().err


@pytest.mark.slow
def test_counting_imports_no_further_library(folder):
    paths = [str(folder / name) for name in ("m.onnx", "in.csv", "out.csv")]
    assert not imported_by(COMMAND, "run", *paths) & NOT_FOR_THE_SHELL


def test_a_column_without_a_count_is_named_beside_the_count(folder, capsys):
    text = """(string[N] city, int64[N] id) => (y, z) <float[7] table = {0, 1, 2, 3, 4, 5, 6}> {
        y = ai.onnx.ml.OneHotEncoder<cats_strings = ["Oslo", "Bergen"]>(city)
        z = Gather(table, id)
    }"""
    save(model(text), folder / "m.onnx")
    assert main(["run", "m.onnx", "in.csv", "out.csv"]) == 0
    last = "  not counted in 'id': the model has no full list\n"
    assert capsys.readouterr().err == REPORT.replace("3 values", "at least 3 values") + last


def test_a_value_outside_a_partial_list_is_not_passed_over(folder, capsys):
    """CatBoost's own converter lists only the categories that a tree tests."""
    partial = encoder_model()
    partial.producer_name = "CatBoost"
    save(partial, folder / "m.onnx")
    assert main(["run", "m.onnx", "in.csv", "out.csv"]) == 0
    assert capsys.readouterr().err.splitlines() == [
        "Unknown: there may be values that the model has no category for.",
        "  not counted in 'city': the model has no full list",
    ]
