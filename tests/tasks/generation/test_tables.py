"""A row's logits are its own, and a long job can be watched, stopped and resumed."""

import hashlib
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import make_dataclass
from types import SimpleNamespace

import onnx
import pandas as pd
import pytest
from sklearn import clone

from onnxtransform import CastError, Generate, MemoryLimitError, OnnxTransformer, Prompt, Text
from onnxtransform._engine.reuse import store
from onnxtransform._inputs.text import feeder
from onnxtransform._tasks.generation.writing import Writing
from tests.helpers import columns
from tests.language_models import LanguageModel
from tests.marks import needs_posix

TEXTS = ["a", "the other", "the one", "in" * 20, "0 1 2 3", "the one and only"]
TABLE = pd.DataFrame({"t": TEXTS})
SAY = Prompt("Read all of this with care, and say: {t}", chat=False)


@pytest.fixture
def logged(monkeypatch):
    """For each request that ran, its first tokens and a hash of each pass's logits."""
    runs, advance = defaultdict(list), Writing.advance

    def logging(request, logits):
        runs[request].append(hashlib.sha256(logits.tobytes()).digest())
        return advance(request, logits)

    monkeypatch.setattr(Writing, "advance", logging)
    return runs


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    folder = LanguageModel().save(tmp_path_factory.mktemp("decoder"))
    return OnnxTransformer(folder, inputs=SAY, outputs=Generate(max_tokens=5))


@pytest.mark.parametrize("temperature", [pytest.param(0, marks=pytest.mark.slow), 0.9])
@pytest.mark.parametrize(
    ("model", "backend"),
    [
        (LanguageModel(end_bias=2), "auto"),
        pytest.param(LanguageModel("text", end_bias=2), "auto", marks=pytest.mark.slow),
        pytest.param(LanguageModel("text", end_bias=2), "ort", marks=pytest.mark.slow),
        pytest.param(LanguageModel(end_bias=2, declined=True), "auto", marks=pytest.mark.slow),
    ],
    ids=["decoder", "encoder-decoder", "encoder-decoder on ort", "declined"],
)
def test_a_row_has_the_same_bits_in_any_company(tmp_path, logged, model, backend, temperature):
    options = {"inputs": SAY, "outputs": Generate(max_tokens=7, temperature=temperature)}
    step = OnnxTransformer(model.save(tmp_path), threads=1, backend=backend, **options).fit(TABLE)

    def results(texts, **options):
        logged.clear()
        found = step.set_params(**options).transform(pd.DataFrame({"t": texts}))
        bits = {texts[request._row]: hashes for request, hashes in logged.items()}
        return {text: (bits[text], *cells) for text, cells in zip(texts, found.values, strict=True)}

    alone = {text: results([text])[text] for text in TEXTS}  # and so with no shared prefix
    assert len({text for _, text, _ in alone.values()}) > 1
    assert results(TEXTS) == results(TEXTS[::-1] * 2) == alone
    assert results(TEXTS[1:3]).items() <= alone.items()  # which share a longer prefix
    assert results(TEXTS, batch_size=2) == results(TEXTS, batch_size="auto", threads=3) == alone
    assert bool(step.plan_.in_ort) == (backend == "ort" or model.declined)
    limit = 1
    for _ in range(3):  # the first refusal may only bound the rows, and the second reads them
        try:
            tight = results(TEXTS, memory_limit=f"{limit}MiB")
            break
        except MemoryLimitError as error:
            limit = int(re.search(r"'(\d+)MiB'", str(error))[1])
    assert tight == alone and limit > 1
    if backend != "ort":
        assert results(TEXTS, memory_limit="90MiB", backend="stream") == alone


def test_equal_prompts_run_once(step, logged):
    found = step.transform(pd.DataFrame({"t": ["x", "y"] * 50}))
    assert len(logged) == 2 and list(found.text) == list(found.text[:2]) * 50


def test_a_table_goes_in_windows_and_its_longest_row_is_refused_first(step, logged, monkeypatch):
    rows = pd.DataFrame({"t": [*map(str, range(70))]})
    step = clone(step).set_params(outputs=Generate(max_tokens=1)).fit(rows)
    whole = columns(step.transform(rows))
    monkeypatch.setattr(feeder, "_WINDOW_TOKENS", 3000)
    assert columns(step.transform(rows)) == whole
    logged.clear()
    with pytest.raises(CastError, match="in row 70"):
        step.transform(pd.DataFrame({"t": [*rows.t, "x" * 600]}))
    assert not logged


@pytest.mark.parametrize("options", [{}, {"memory_limit": "200MiB", "backend": "ort"}])
def test_threads_may_share_an_estimator(step, options):
    step, found = clone(step).set_params(**options).fit(TABLE), []
    threads = [
        threading.Thread(target=lambda: found.append(columns(step.transform(TABLE))))
        for _ in range(3)
    ]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert found == [columns(step.transform(TABLE))] * 3


def test_progress_is_in_rows_and_tokens_a_second(step, capsys):
    clone(step).set_params(verbose=True).transform(TABLE)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "6/6" in last and "tokens/s" in last


def test_the_cache_holds_a_row_for_its_own_options_only(step, logged, tmp_path):
    cached = clone(step).set_params(cache=tmp_path)
    first = columns(cached.fit_transform(TABLE[:4]))
    logged.clear()
    assert columns(clone(cached).fit(TABLE).transform(TABLE)[:4]) == first and len(logged) == 2
    for options in (
        {"outputs": Generate(max_tokens=4)},
        {"outputs": Generate(max_tokens=5, stop="q")},
        {"outputs": Generate(max_tokens=5, temperature=1)},
        {"outputs": Generate(max_tokens=5, temperature=1, seed=1)},
        {"inputs": Prompt("Say: {t}", chat=False)},
    ):
        logged.clear()
        clone(cached).set_params(**options).transform(TABLE[:1])
        assert len(logged) == 1


def test_the_cache_knows_the_settings_the_backend_and_every_graph(logged, tmp_path):
    def runs(step):
        logged.clear()
        step.transform(TABLE[:1])
        return len(logged)

    model, folder = LanguageModel("text", layers=1), tmp_path / "model"
    step = OnnxTransformer(model.save(folder), outputs=Generate(max_tokens=2), cache=tmp_path)
    assert [runs(step.fit(TABLE)), runs(pickle.loads(pickle.dumps(step)))] == [1, 0]
    assert runs(clone(step).set_params(backend="ort")) == 1
    model.save(folder, repetition_penalty=2)
    assert runs(clone(step)) == 1
    for stem, graph in LanguageModel("text", layers=1, end_bias=0).graphs().items():
        if stem.startswith("decoder"):
            onnx.save(graph, folder / f"{stem}.onnx")
    assert runs(clone(step)) == 1


def test_a_schema_that_is_defined_anew_under_its_old_name_is_not_taken_for_the_old(
    step, tmp_path, monkeypatch
):
    cached = clone(step).set_params(cache=tmp_path)
    for field in ("old", "new"):
        schema = make_dataclass("Record", [(field, bool)])
        schema.__module__ = __name__
        monkeypatch.setitem(globals(), "Record", schema)
        fitted = clone(cached).set_params(outputs=Generate(schema, max_tokens=20)).fit(TABLE)
        assert list(fitted.get_feature_names_out()) == [field]


def test_rows_stay_claimed_while_none_ends(tmp_path, monkeypatch):
    clock = SimpleNamespace(time=lambda: now, time_ns=lambda: 0, monotonic=time.monotonic)
    monkeypatch.setattr(store, "time", clock)
    with (
        closing(store.Store(tmp_path, 2**20)) as own,
        closing(store.Store(tmp_path, 2**20)) as other,
    ):
        now = 100
        assert own.claim([b"row"], 1) == ([b"row"], False)
        now = 104
        own.put([], last=False)
        now = 108
        assert other.claim([b"row"], 1) == ([], True)


def test_a_row_from_the_cache_still_warns_that_it_was_truncated(step, tmp_path):
    source = Text("t", max_length=3, overflow="truncate")
    cached = clone(step).set_params(cache=tmp_path, inputs=source).fit(TABLE)
    for _ in range(2):
        with pytest.warns(UserWarning, match="3 texts in column 't' were truncated"):
            cached.transform(TABLE[[False, True, False, True, True, False]])


def test_ctrl_c_keeps_the_finished_rows_and_leaves_the_estimator_usable(
    step, logged, tmp_path, monkeypatch
):
    expected, finish, finished = columns(step.transform(TABLE)), Writing.finish, []

    def interrupted(request):
        finished.append(request)
        if len(finished) == 3:
            signal.raise_signal(signal.SIGINT)
        return finish(request)

    monkeypatch.setattr(Writing, "finish", interrupted)
    cached = clone(step).set_params(cache=tmp_path, memory_limit="200MiB").fit(TABLE)
    with pytest.raises(KeyboardInterrupt):
        cached.transform(TABLE)
    logged.clear()
    assert columns(cached.transform(TABLE)) == expected and len(logged) == 4


KILLED = """
import os, sys, time
import pandas as pd
from onnxtransform import *
from onnxtransform._tasks.generation.writing import Writing
SAY, TABLE = Prompt(sys.argv[3], chat=False), pd.DataFrame({"t": sys.argv[4:]})

def slowly(request, logits, advance=Writing.advance, passes=[]):
    if request._row == 2:  # which takes so long that the first two rows are written meanwhile
        passes.append(time.sleep(1.1 * (not passes)))
        if len(passes) == 2:
            os.kill(os.getpid(), 9)
        return [5]
    return advance(request, logits)

Writing.advance = slowly
options = {"outputs": Generate(max_tokens=5), "cache": sys.argv[2], "batch_size": 1}
OnnxTransformer(sys.argv[1], inputs=SAY, **options).transform(TABLE)
"""


@pytest.mark.slow
@needs_posix("SIGKILL")
def test_a_killed_job_resumes(step, logged, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_CLAIM_SECONDS", 0)
    done = subprocess.run(
        [sys.executable, "-c", KILLED, step.model, tmp_path, SAY.template, *TEXTS]
    )
    assert done.returncode == -9
    found = clone(step).set_params(cache=tmp_path).transform(TABLE)
    assert sorted(request._row for request in logged) == [2, 3, 4, 5]
    assert columns(found) == columns(step.transform(TABLE))
