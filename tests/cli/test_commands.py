import contextlib
import datetime
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from onnxtransform._cli.main import main
from tests.helpers import assert_close, identity, mlp, model, plain_ort, rows_of, save
from tests.marks import needs_posix
from tests.tables.lazy.cases import AWKWARD, DOUBLE, RESULT, ROWS, numbers
from tests.text_models import mean_embeddings, save_encoder

COMMAND = [sys.executable, "-m", "onnxtransform"]
READERS = {
    "parquet": pq.read_table,
    "arrow": pyarrow.feather.read_table,
    "arrows": lambda path: pa.ipc.open_stream(path).read_all(),
    "csv": pyarrow.csv.read_csv,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(DOUBLE, tmp_path / "m.onnx")
    pq.write_table(numbers(3), "in.parquet")
    return tmp_path


def test_describe(capsys):
    assert main(["describe", "m.onnx"]) == 0
    assert "x     float32[N, 1]" in capsys.readouterr().out
    assert main(["describe", "m.onnx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"] == {"y": "float32[N, 1]"}


def test_compress(folder):
    save(mlp(100, 100), folder / "m.onnx")
    assert main(["compress", "m.onnx", "half.onnx", "--weights", "float16"]) == 0
    assert (folder / "half.onnx.data").stat().st_size == 20_000
    feeds = {"x0": rows_of(2, 100)}
    assert_close(plain_ort("half.onnx", feeds)[0], plain_ort("m.onnx", feeds)[0], 1e-2)


@pytest.mark.parametrize("target", READERS)
@pytest.mark.parametrize("source", READERS)
def test_every_format_to_every_format(source, target):
    assert (
        main(
            [
                "run",
                "m.onnx",
                "in.parquet",
                f"a.{source}",
                "--keep",
                "all",
                "--outputs",
                '{"z": "y"}',
            ]
        )
        == 0
    )
    assert (
        main(
            [
                "run",
                "m.onnx",
                f"a.{source}",
                f"b.{target}",
                "--inputs",
                "z",
                "--memory-limit",
                "64MiB",
                "--threads",
                "1",
            ]
        )
        == 0
    )
    assert READERS[target](f"b.{target}").to_pydict() == {"y": [0, 4, 8]}


def test_a_partitioned_folder(capsys):
    pq.write_to_dataset(numbers(4).append_column("part", [["a", "a", "b", "b"]]), "in", ["part"])
    Path("in/_SUCCESS").touch()
    assert main(["run", "m.onnx", "in", "out.arrow", "--keep", "part,id"]) == 0
    assert READERS["arrow"]("out.arrow").to_pydict() == {
        "part": list("aabb"),
        "id": [0, 1, 2, 3],
        "y": [0, 2, 4, 6],
    }
    pq.write_table(numbers(1).drop_columns("x"), "in/part=b/z.parquet")
    assert main(["run", "m.onnx", "in", "out.arrow"]) == 1
    assert "z.parquet' has 'x'" in capsys.readouterr().err


def test_categories_that_change_between_batches():
    data = numbers(70_000).append_column("c", [["a"] * 40_000 + ["b"] * 30_000])
    pq.write_table(
        data.cast(data.schema.set(2, pa.field("c", pa.dictionary(pa.int32(), pa.string())))),
        "in.parquet",
        row_group_size=20_000,
    )
    for target in READERS:
        assert main(["run", "m.onnx", "in.parquet", f"out.{target}", "--keep", "c"]) == 0
        assert READERS[target](f"out.{target}")["c"].to_pylist() == data["c"].to_pylist()


@pytest.mark.parametrize("flags", [[], ["--rejects", "bad.parquet"]])
def test_dictionaries_with_a_null_entry_in_many_small_batches(folder, flags):
    save(identity("int64[N]"), folder / "m.onnx")
    kind = pa.dictionary(pa.int8(), pa.string())
    with pa.ipc.new_stream("in.arrows", pa.schema({"x": pa.int64(), "c": kind})) as writer:
        for i in range(150):
            cells = pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.int8()), [f"v{i}", None])
            writer.write_batch(pa.record_batch({"x": [1, None if flags else 2], "c": cells}))
    expected = [cell for i in range(150) for cell in [f"v{i}", None][: 1 if flags else 2]]
    for target in ("parquet", "arrow", "arrows"):
        assert main(["run", "m.onnx", "in.arrows", f"out.{target}", "--keep", "c", *flags]) == 0
        read = pq.ParquetFile("out.parquet") if target == "parquet" else None
        batches = read.iter_batches(2) if read else READERS[target](f"out.{target}").to_batches()
        assert [cell for batch in batches for cell in batch["c"].to_pylist()] == expected


def test_a_damaged_page_is_an_error_if_it_has_a_checksum(capsys):
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    pq.write_table(numbers(1000).select(["x"]), "in.parquet", **options)
    data = bytearray(Path("in.parquet").read_bytes())
    data[2000] ^= 1
    Path("in.parquet").write_bytes(data)
    assert main(["run", "m.onnx", "in.parquet", "out.csv"]) == 1
    assert "CRC" in capsys.readouterr().err


def test_parquet_has_dictionaries_for_categories_and_repeated_values_only():
    grades = pa.DictionaryArray.from_arrays([3, 2, 1, 0], list("abcde"), ordered=True)
    more = {"grade": grades, "town": list("ppqq"), "none": [None] * 4, "list": [[1]] * 4}
    pq.write_table(pa.table({**numbers(4).to_pydict(), **more}), "in.parquet")
    assert main(["run", "m.onnx", "in.parquet", "out.parquet", "--keep", "all"]) == 0
    group = pq.read_metadata("out.parquet").row_group(0).to_dict()["columns"]
    coded = {c["path_in_schema"] for c in group if "RLE_DICTIONARY" in c["encodings"]}
    assert coded - {"none"} == {"grade", "town"}
    assert pq.read_table("out.parquet")["grade"].chunk(0).dictionary.to_pylist() == list("abcde")


@pytest.mark.skipif(
    pa.cpp_version_info.major <= 20, reason="it cannot write a null tensor to Parquet"
)
def test_nested_columns(folder, capsys):
    save(AWKWARD, folder / "m.onnx")
    pq.write_table(ROWS, "in.parquet")
    flags = [
        "--layout",
        "nested",
        "--handle-missing",
        "propagate",
        "--outputs",
        "same,probabilities,grid",
    ]
    assert main(["run", "m.onnx", "in.parquet", "out.parquet", *flags]) == 0
    result = pq.read_table("out.parquet").to_pydict(maps_as_pydicts="strict")
    assert result == {
        "same": RESULT["same"],
        "probabilities": RESULT["probabilities"],
        "grid": [[0, 1, 2, 3], None, [0, 200, 400, 600]],
    }
    assert main(["run", "m.onnx", "in.parquet", "out.csv", *flags]) == 1
    assert "CSV cannot hold column 'same'" in capsys.readouterr().err


def test_sources_and_outputs_as_json(folder):
    Path("in.csv").write_text("id,Review\n1,a b\n2,c\n")
    outputs = '{"e": {"tensor": "hidden", "pool": "mean"}}'
    for inputs in (
        '{"Text": "review"}',
        '{"input_ids": {"Text": {"column": "Review", "max_length": 9}}}',
    ):
        assert (
            main(
                [
                    "run",
                    str(save_encoder(folder)),
                    "in.csv",
                    "o.parquet",
                    "--inputs",
                    inputs,
                    "--outputs",
                    outputs,
                ]
            )
            == 0
        )
        assert_close(pq.read_table("o.parquet").to_pandas(), mean_embeddings(["a b", "c"]))
    save(model("(float[N] x, float k) => (y) { y = Mul(x, k) }"), folder / "m.onnx")
    inputs = '{"x": {"columns": "id", "categories": {"id": [2, 1]}}, "k": {"Constant": 3}}'
    assert main(["run", "m.onnx", "in.csv", "o.parquet", "--inputs", inputs]) == 0
    assert pq.read_table("o.parquet").to_pydict() == {"y": [3, 0]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run no.onnx in.parquet o.csv", "no.onnx' does not exist"),
        ("run in.parquet in.parquet o.csv", "not an ONNX model"),
        ("run m.onnx no.csv o.csv", "There is no file 'no.csv'"),
        ("run m.onnx cut.parquet o.csv", "Parquet"),
        ("run m.onnx in.parquet o.xlsx", "does not tell the file's format"),
        ("run m.onnx in.parquet in.parquet", "would overwrite"),
        ("run m.onnx in.parquet no/o.csv", "folder that does not exist"),
        ("run m.onnx in.parquet o.csv --keep idd", "did you mean 'id'"),
        ("run m.onnx in.parquet o.csv --memory-limit lots", "'lots'"),
        ("run m.onnx in.parquet o.csv --memory-limit 1MiB", "pass --memory-limit "),
        ("run m.onnx in.parquet o.csv --inputs {x:1}", "is not JSON"),
        ('run m.onnx in.parquet o.csv --inputs {"x":{"colums":"x"}}', "did you mean 'columns'"),
        ('run m.onnx in.parquet o.csv --outputs {"a":{"tensor":[]}}', "not valid"),
        ('run m.onnx in.parquet o.csv --inputs {"x":{"columns":"x","categories":3}}', "not valid"),
        ("compress m.onnx o.onnx", "--weights"),
    ],
)
def test_a_mistake_gives_its_cause_and_a_hint(folder, capsys, arguments, message):
    Path("cut.parquet").write_bytes(Path("in.parquet").read_bytes()[:-9])
    before = set(folder.iterdir())
    try:
        code = main(arguments.split())
    except SystemExit as stop:
        code = stop.code
    error = capsys.readouterr().err
    assert code and error.startswith("Error: ") and message in error and "\nHint: " in error
    assert set(folder.iterdir()) == before


@pytest.fixture
def old_output(folder):
    """Whatever happens in the test, the old file is kept and no other is left."""
    Path("out.csv").write_text("old")
    before = set(folder.iterdir())
    yield [*COMMAND, "run", "m.onnx", "in.parquet", "out.csv"]
    assert Path("out.csv").read_text() == "old"
    assert set(folder.iterdir()) == before


def test_a_late_failure(folder, old_output, capsys):
    save(identity("int64[N]"), folder / "m.onnx")
    pq.write_table(pa.table({"x": [1] * 70_000 + [None]}), "in.parquet")
    assert main(old_output[len(COMMAND) :]) == 1
    assert (
        "row 70000" in (error := capsys.readouterr().err) and "--handle-missing propagate" in error
    )


@pytest.mark.slow
@needs_posix("rlimits")
def test_a_full_disk(old_output):
    import resource

    pq.write_table(numbers(200_000), "in.parquet")
    done = subprocess.run(
        old_output,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5,) * 2),
    )
    assert (
        done.returncode == 1 and "File too large" in done.stderr and "Traceback" not in done.stderr
    )


@pytest.mark.slow
@needs_posix("signals between processes")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interruption(folder, old_output, name):
    number = signal.Signals[name]
    pq.write_table(pa.table({"x": np.zeros(3_000_000, "f")}), "in.parquet")
    process = subprocess.Popen(
        [*old_output, "--batch-size", "1"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    while (
        not any(part.stat().st_size for part in folder.glob(".*.part")) and process.poll() is None
    ):
        time.sleep(0.02)
    process.send_signal(number)
    assert process.communicate(timeout=30)[1] == "Interrupted: nothing was written.\n"
    assert process.returncode == 130


@pytest.mark.slow
@needs_posix("pty")
def test_progress_shows_on_a_terminal_only():
    import pty
    import termios

    arguments = [*COMMAND, "run", "m.onnx", "in.parquet", "out.csv"]
    assert subprocess.run(arguments, capture_output=True, check=True).stderr == b""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    subprocess.run(arguments, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", 0) as terminal:
        while part := terminal.read(4096):
            shown += part
    assert b"3/3" in shown and b"rows/s" in shown


def test_partition_values_and_far_timestamps_are_kept_as_written():
    end = datetime.datetime(9999, 12, 31)
    for name in ("x=00123", "x=123", "x=__HIVE_DEFAULT_PARTITION__"):
        Path("in", name).mkdir(parents=True)
        pq.write_table(
            pa.table({"t": [end]}),
            f"in/{name}/a.parquet",
            use_deprecated_int96_timestamps=True,
            store_schema=False,
        )
    assert main(["run", "m.onnx", "in", "out.parquet", "--keep", "all", "--verbose"]) == 0
    result = pq.read_table("out.parquet")
    assert result.select(["t", "x"]).to_pydict() == {"t": [end] * 3, "x": ["00123", "123", None]}
    np.testing.assert_array_equal(result["y"], [246, 246, np.nan])
