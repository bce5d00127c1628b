"""--rejects and --cache."""

import subprocess
import sys
import time

import pandas as pd
import pytest

from onnxtransform._cli.main import main
from tests.estimators.test_by_name import embedder
from tests.helpers import assert_close, model, save
from tests.text_models import mean_embeddings

NEGATE = "(int64[N] n) => (y) { y = Neg(n) }"


@pytest.mark.parametrize("bad", [[], [0], [0, 1, 63, 64, 700, 999], range(100), range(1000)])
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


def test_rejects_in_csv_leave_out_what_it_cannot_hold(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(model(NEGATE), tmp_path / "m.onnx")
    table = pd.DataFrame({"n": [1, None], "tags": [["a"], ["b"]], "photo": [b"", b"\xff"]})
    table.to_parquet("in.parquet")
    assert main(["run", "m.onnx", "in.parquet", "out.csv", "--rejects=bad.csv"]) == 0
    rejected = pd.read_csv("bad.csv")
    assert (list(rejected), list(rejected.row)) == (["row", "reason", "n"], [1])
    assert "lacks 'tags', 'photo'" in capsys.readouterr().err


def test_rejects_overwrite_nothing(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("m.onnx", "in.csv", "out.csv")]
    for name in ("in.csv", "out.csv", "OUT.csv"):  # most Macs take the last two for one file
        assert main(["run", *paths, "--rejects", str(tmp_path / name)]) == 1
        assert "--rejects would overwrite" in capsys.readouterr().err


def test_a_killed_job_by_name_goes_on_from_its_cache(tmp_path, monkeypatch):
    texts = [" ".join("abcdefgh"[int(d)] for d in oct(i)[2:]) for i in range(60_000)]
    pd.DataFrame({"review": texts}).to_parquet(source := tmp_path / "in.parquet")
    target, cache = tmp_path / "out.parquet", tmp_path / "cache"
    arguments = [*map(str, ["run", embedder(tmp_path / "m", {}), source, target, "--cache", cache])]
    with subprocess.Popen([sys.executable, "-m", "onnxtransform", *arguments]) as job:
        while job.poll() is None and sum(f.stat().st_size for f in cache.glob("*sqlite")) < 2**19:
            time.sleep(0.005)
        job.kill()
    monkeypatch.setattr("onnxtransform._scoring.reuse.store._CLAIM_SECONDS", 0.1)
    scored = []
    monkeypatch.setattr(
        "onnxtransform._scoring.reuse.cache.Cache.put", lambda _, entries: scored.extend(entries)
    )
    assert main(arguments) == 0
    assert len(scored) < len(texts)
    assert_close(pd.read_parquet(target)[::97], mean_embeddings(texts[::97]), 1e-5)
