"""A job that is killed, and started again."""

import subprocess
import sys
import time

import pandas as pd
import pytest

from onnxtransform._cli.main import main
from tests.helpers import assert_close
from tests.tasks.test_by_name import embedder
from tests.text_models import mean_embeddings

pytestmark = pytest.mark.slow


def test_a_killed_job_by_name_goes_on_from_its_cache(tmp_path, monkeypatch):
    texts = [" ".join("abcdefgh"[int(d)] for d in oct(i)[2:]) for i in range(60_000)]
    pd.DataFrame({"review": texts}).to_parquet(source := tmp_path / "in.parquet")
    target, cache = tmp_path / "out.parquet", tmp_path / "cache"
    arguments = [*map(str, ["run", embedder(tmp_path / "m", {}), source, target, "--cache", cache])]
    with subprocess.Popen([sys.executable, "-m", "onnxtransform", *arguments]) as job:
        while job.poll() is None and sum(f.stat().st_size for f in cache.glob("*sqlite")) < 2**19:
            time.sleep(0.005)
        job.kill()
    monkeypatch.setattr("onnxtransform._engine.reuse.store._CLAIM_SECONDS", 0.1)
    scored = []
    monkeypatch.setattr(
        "onnxtransform._engine.reuse.cache.Cache.put", lambda _, entries: scored.extend(entries)
    )
    assert list(tmp_path.glob(".*.part"))
    assert main(arguments) == 0
    assert not list(tmp_path.glob(".*.part"))
    assert len(scored) < len(texts)
    assert_close(pd.read_parquet(target)[::97], mean_embeddings(texts[::97]), 1e-5)
