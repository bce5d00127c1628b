"""A process imports only the libraries that its work needs."""

import json

import joblib
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onnxtransform._platform.resources import allowed_cpus
from tests.helpers import model, run_python, save

LIST_MODULES = "\nimport json, sys\nprint(json.dumps([*sys.modules]))"
COMMAND = """
import contextlib, io, sys
from onnxtransform._cli.entry import start
with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(sys.stdout) as said:
    try:
        status = start()
    except SystemExit as stop:
        status = stop.code
assert not status, said.getvalue()
"""
LARGE = {"numpy", "onnx", "onnxruntime", "pandas", "pyarrow", "scipy", "sklearn"}
NOT_FOR_A_PLAIN_MODEL = {
    "PIL",
    "huggingface_hub",
    "onnxtransform._execution.transformer.patterns.layers",
    "onnxtransform._export",
    "polars",
    "sqlite3",
    "tokenizers",
    "tqdm",
}
NOT_FOR_THE_SHELL = {"joblib", "pandas", "scipy", "sklearn", *NOT_FOR_A_PLAIN_MODEL}


def imported_by(code, *arguments):
    return set(json.loads(run_python(code + LIST_MODULES, *arguments)))


@pytest.fixture
def relu(tmp_path):
    return save(model("(float[N] x) => (float[N] y) { y = Relu(x) }"), tmp_path / "m.onnx")


def test_importing_the_package_imports_no_large_library():
    assert not imported_by("import onnxtransform") & LARGE


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_no_large_library(arguments):
    assert not imported_by(COMMAND, *arguments) & {*LARGE, "importlib.metadata"}


def test_a_run_on_parquet_imports_only_what_it_needs(relu, tmp_path):
    pq.write_table(pa.table({"x": [-1.0, 2.0]}), source := tmp_path / "in.parquet")
    modules = imported_by(COMMAND, "run", relu, source, tmp_path / "out.parquet")
    assert not modules & {*NOT_FOR_THE_SHELL, "duckdb", "onnxtransform._cli.csv_reading"}
    assert pq.read_table(tmp_path / "out.parquet")["y"].to_pylist() == [0, 2]


def test_a_run_on_csv_imports_only_what_it_needs(relu, tmp_path):
    (source := tmp_path / "in.csv").write_text("x,id\n-1,a\nbad,b\n2,c\n3,d\n")
    out, rejects = tmp_path / "out.csv", tmp_path / "rejects.csv"
    modules = imported_by(COMMAND, "run", relu, source, out, "--keep", "id", "--rejects", rejects)
    assert not modules & NOT_FOR_THE_SHELL
    assert out.read_text().split() == ['"id","y"', '"a",0', '"c",2', '"d",3']
    assert "'bad' in row 1" in rejects.read_text()


@pytest.mark.slow
def test_the_command_keeps_and_shows_nanoseconds(relu, tmp_path):
    times = pa.array([1, 10**18 + 7], pa.timestamp("ns"))
    pq.write_table(pa.table({"x": [-1.0, 2.0], "at": times}), source := tmp_path / "in.parquet")
    run_python(COMMAND, "run", relu, source, tmp_path / "out.parquet", "--keep", "at")
    assert pq.read_table(tmp_path / "out.parquet")["at"].chunk(0) == times
    with pytest.raises(AssertionError, match=r"Error: Column 'at' .*00\.000000001"):
        run_python(COMMAND, "run", relu, source, tmp_path / "out.parquet", "--inputs", "at")


def test_a_first_predict_imports_only_what_it_needs(relu):
    code = (
        "import sys, numpy, onnxtransform\n"
        "rows = numpy.array([[-1.0], [2.0]])\n"
        "assert onnxtransform.OnnxRegressor(sys.argv[1]).fit(rows).predict(rows).tolist() == [0, 2]"
    )
    unneeded = {"onnxtransform._cli", "onnxtransform._tables.pandas_table", "pyarrow.dataset"}
    assert not imported_by(code, relu) & {*NOT_FOR_A_PLAIN_MODEL, *unneeded}


@pytest.mark.parametrize("cap", [None, "1"])
def test_processors_are_counted_as_joblib_counts_them(cap, monkeypatch):
    if cap:
        monkeypatch.setenv("LOKY_MAX_CPU_COUNT", cap)
    assert allowed_cpus() == joblib.cpu_count()


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000\n"},
        {"cpu/cpu.cfs_quota_us": "9\n", "cpu/cpu.cfs_period_us": "9\n"},
    ],
)
def test_a_containers_quota_limits_the_processors(files, tmp_path):
    (tmp_path / "sys/fs/cgroup/cpu").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "sys/fs/cgroup" / name).write_text(text)
    assert allowed_cpus(tmp_path) == 1
