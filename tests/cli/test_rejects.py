"""--rejects: every row of INPUT is in one of two files, under its own number."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onnxtransform._cli import rejects
from onnxtransform._cli.main import main
from onnxtransform._scorer.table_scorer import TableScorer
from tests.helpers import model, save

NEGATE = "(int64[N] n) => (y) { y = Neg(n) }"
HALVE = "(float[N] n) => (y) { h = Constant<value_float=0.5>() y = Mul(n, h) }"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(data, *flags, graph=NEGATE):
        """The two tables, or None after an error."""
        save(model(graph), tmp_path / "m.onnx")
        source = "in.csv" if isinstance(data, bytes) else "in.parquet"
        Path(source).write_bytes(data) if source == "in.csv" else pq.write_table(data, source)
        if main(["run", "m.onnx", source, "out.parquet", "--rejects=bad.parquet", *flags]):
            assert not list(tmp_path.glob("*out*")) + list(tmp_path.glob("*bad*"))
            return None
        return pq.read_table("out.parquet").to_pydict(), pq.read_table("bad.parquet").to_pydict()

    return run


def lines(count, changed, header=b"id,n", end=b"\n"):
    return end.join([header, *(changed.get(i, b"%d,%d" % (i, i)) for i in range(count)), b""])


@pytest.mark.parametrize("bad", [[], [0], [0, 1, 63, 64, 700, 999], range(100), range(200, 1000)])
def test_bad_rows_are_set_aside(tmp_path, monkeypatch, capsys, bad):
    monkeypatch.chdir(tmp_path)
    save(model(NEGATE), tmp_path / "m.onnx")
    cells = ["=x" if i in bad else str(i) for i in range(1000)]
    pd.DataFrame({"row": range(5000, 6000), "n": cells}).to_csv("in.csv", index=False)
    assert main(["run", "m.onnx", "in.csv", "out.parquet", "--keep=row", "--rejects=bad.csv"]) == 0
    good, rejected = pd.read_parquet("out.parquet"), pd.read_csv("bad.csv")
    assert list(good.y) == [-i for i in range(1000) if i not in bad]
    assert list(good.row.astype(int)) == list(5000 - good.y)
    assert (list(rejected["_row"]), set(rejected.n)) == (list(bad), {"'=x"} if bad else set())
    assert all(
        f"'=x' in row {i}," in reason for i, reason in zip(bad, rejected.reason, strict=True)
    )
    assert f"Rejected: {len(bad)} row" in capsys.readouterr().err


FAULTS = [
    b",",
    b"1,2,3",
    b"1,2,",
    b"7",
    b"\xff,1",
    b'"a"b,1',
    b'1,"2',
    b'"a\nb",1,2',
    b"1,x",
    b"1,.5",
]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_row_with_any_fault_keeps_its_number_and_costs_no_other(run, fault):
    changed = {0: fault, 17: fault, 20: b"20,oops", 49: fault}
    good, bad = run(lines(50, changed), "--keep=id")
    assert bad["row"] == sorted(changed) and bad["n"][2] == "oops"
    assert "in row 20," in bad["reason"][2]
    assert good["y"] == [-i for i in range(50) if i not in changed] == [-int(i) for i in good["id"]]


@pytest.mark.parametrize(
    "options",
    [{"header": b"Prices\n\nid,n"}, {"header": b'\xef\xbb\xbf"id",n', "end": b"\r\n\r\n"}],
)
def test_titles_and_blank_lines_are_no_rows(run, options):
    good, bad = run(lines(30, {3: b"3,3,three", 5: b"5,", 9: b"caf\xe9,9"}, **options))
    assert (bad["row"], bad["id"], len(good["y"])) == ([3, 5, 9], ["3", "5", r"caf\xe9"], 27)
    assert "3,3,three" in bad["reason"][0]


def test_a_file_of_one_column_and_no_header(run):
    good, bad = run(b"1\n\xff\n\n4\n" + b"5\n" * 20, "--no-header")
    assert (bad["row"], good["y"][:3]) == ([1, 2], [-1, -4, -5])


@pytest.mark.parametrize("flags", [[], ["--handle-missing=propagate"]])
def test_many_bad_rows_take_few_runs_and_leave_whole_row_groups(run, monkeypatch, flags):
    calls, transform = [], TableScorer._transform
    monkeypatch.setattr(
        TableScorer, "_transform", lambda *given: calls.append(1) or transform(*given)
    )
    kinds = [b"%d,bad%d", b"%d,%d.5", b"%d,%d,", b"%d%d,"]
    changed = {i: kinds[i // 100 % 4] % (i, i) for i in range(7, 70_000, 100)}
    good, bad = run(lines(70_000, changed), *flags)
    nulls = [i for i, text in changed.items() if flags and text.count(b",") == 1 and text[-1] == 44]
    assert bad["row"] == [i for i in changed if i not in nulls]
    assert good["y"] == [
        None if i in nulls else -i for i in range(70_000) if i not in changed or i in nulls
    ]
    assert all(
        f"row {i}," in why or f"Line {i + 2} " in why
        for i, why in zip(bad["row"], bad["reason"], strict=True)
    )
    assert len(calls) < 50
    assert [pq.read_metadata(f"{name}.parquet").num_row_groups for name in ("out", "bad")] == [2, 1]


def test_rows_that_the_model_fails_on(run):
    graph = "(int64[N] n) => (y) { t = Constant<value_ints=[5, 6, 7]>() y = Gather(t, n) }"
    cells = [9 if i % 37 == 0 else None if i % 50 == 1 else i % 3 for i in range(300)]
    good, bad = run(
        pa.table({"n": cells, "view": pa.array(["v"] * 300, pa.string_view())}), graph=graph
    )
    assert good["y"] == [n + 5 for n in cells if n not in (9, None)]
    assert bad["row"] == [i for i, n in enumerate(cells) if n in (9, None)]
    assert all(f"row {i}" in why for i, why in zip(bad["row"], bad["reason"], strict=True))


@pytest.mark.parametrize(
    ("data", "flags", "hint"),
    [
        (b"id;n\n" + b"a;2\n" * 35 + b"b;1,5\n" * 65, [], 'pass --decimal ","'),
        (b"id;n\n" + b"a;2\n" * 95 + b"b;1,5\n" * 5, [], 'pass --decimal ","'),
        (b"id;n\n" + b"a;2\n" * 35 + b"b;1.5\n" * 65, ["--decimal=,"], "leave out --decimal"),
        (b"id,n\n" + b"1,\n" * 30 + b"1,Paris\n" * 70, [], "'Paris' in row 30"),
        (b"id,n\n" + b"a,1\n" * 70 + b"caf\xe9,1\n" * 30, [], "--encoding"),
        (b"caf\xe9,n\n" + b"a,1\n" * 70, [], "--encoding"),
        (b'id,n\na,1\n"b\nc"d\ne,1\nf,1\n', [], "line 3"),
    ],
    ids=["commas", "few commas", "points", "column", "encoding", "header", "quote"],
)
def test_a_fault_of_the_whole_file_is_still_an_error(run, capsys, data, flags, hint):
    assert run(data, "--inputs=n", *flags, graph=HALVE) is None
    assert hint in capsys.readouterr().err


def test_a_few_commas_among_points_are_bad_rows_and_their_hint_is_shown(run, capsys):
    good, bad = run(b"id;n\n" + b"a;2.5\n" * 20 + b"b;1,5\n" * 3, "--inputs=n", graph=HALVE)
    assert (good["y"], bad["row"]) == ([1.25] * 20, [20, 21, 22])
    assert "--decimal" in capsys.readouterr().err


def test_nulls_are_bad_rows_however_many_unless_no_row_is_left(run):
    assert run(pa.table({"n": pa.array([None] * 99, pa.int64())})) is None
    good, bad = run(pa.table({"n": [None] * 99 + [1]}))
    assert (good["y"], bad["row"]) == ([-1], list(range(99)))


def test_rejects_in_csv_leave_out_what_it_cannot_hold(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(model(NEGATE), tmp_path / "m.onnx")
    table = pd.DataFrame({"n": [1, np.nan], "tags": [["a"], ["b"]], "photo": [b"", b"\xff"]})
    table.to_parquet("in.parquet")
    assert main(["run", "m.onnx", "in.parquet", "out.csv", "--rejects=bad.csv"]) == 0
    rejected = pd.read_csv("bad.csv")
    assert (list(rejected), list(rejected.row)) == (["row", "reason", "n"], [1])
    assert "lacks 'tags', 'photo'" in capsys.readouterr().err


@pytest.fixture
def old_files(tmp_path, monkeypatch):
    """Runs a job over older results, and returns its status and what the two files then hold."""
    monkeypatch.chdir(tmp_path)
    save(model(NEGATE), tmp_path / "m.onnx")
    Path("in.csv").write_bytes(lines(9, {4: b"4,x"}))
    for name in ("out.csv", "bad.csv"):
        Path(name).write_text("old")

    def run():
        status = main(["run", "m.onnx", "in.csv", "out.csv", "--rejects=bad.csv"])
        return status, [Path(name).read_text() == "old" for name in ("out.csv", "bad.csv")]

    return run


def test_an_interruption_while_the_rejects_are_written_changes_neither_file(old_files, monkeypatch):
    monkeypatch.setattr(rejects, "write_batches", lambda *_: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    assert old_files() == (130, [True, True])
    signal.signal(signal.SIGINT, previous)
    assert len(os.listdir()) == 4


def test_an_interruption_between_the_two_files_comes_too_late(old_files, monkeypatch):
    replace = os.replace
    monkeypatch.setattr(
        os, "replace", lambda *paths: replace(*paths) or signal.raise_signal(signal.SIGINT)
    )
    assert old_files() == (0, [False, False])
    assert len(os.listdir()) == 4


@pytest.mark.parametrize("name", ["out.csv", "bad.csv"])
def test_if_one_file_cannot_be_replaced_neither_is(old_files, monkeypatch, name):
    def replace(*paths, real=os.replace):
        if name in (path.name for path in paths):
            raise PermissionError
        real(*paths)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr("onnxtransform._platform.atomic._WAIT_SECONDS", [0])
    assert old_files() == (1, [True, True])
    assert len(list(Path().glob(".*.part"))) == 2
