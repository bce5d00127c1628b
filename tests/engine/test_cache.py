"""The row cache, and equal rows within a call."""

import contextlib
import io
import os
import pickle
import sqlite3
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from onnxtransform import (
    CastError,
    Constant,
    Image,
    Input,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformError,
    OnnxTransformWarning,
    Output,
    Text,
)
from onnxtransform._engine import scoring
from onnxtransform._engine.reuse import rows as reused_rows
from onnxtransform._tasks import task
from tests.helpers import assert_close, identity, model, rows_of, save, weights
from tests.marks import needs_posix
from tests.text_models import save_encoder, tokenizer_json

SCALED = "(float[N,2] x, float k) => (y) { y = Mul(x, k) }"
TOKENS = "(int64[N,T] input_ids) => (y) { y = Cast<to=1>(input_ids) }"


@pytest.fixture
def scored(monkeypatch):
    """The number of rows that the model ran on since the last look, without the trials of fit."""
    rows, feeds = [], scoring._BatchJob.feeds

    def counting(job):
        rows.extend(scoring.positions(job.batch.rows))
        return feeds(job)

    def look():
        count = len(rows)
        rows.clear()
        return count

    monkeypatch.setattr(scoring._BatchJob, "feeds", counting)
    return look


def scaled(cache, k=2, **options):
    inputs = {"x": [0, 1], "k": Constant(k)}
    return OnnxTransformer(model(SCALED), inputs=inputs, cache=cache, **options)


def embedder(folder, **options):
    if not (folder / "model").exists():
        (folder / "model").mkdir()
        save_encoder(folder / "model", model(TOKENS))
    (path,) = (folder / "model").rglob("*.onnx")
    options = {"inputs": Text(0), "outputs": Output("y", pool="mean"), **options}
    return OnnxTransformer(path, cache=folder / "cache", **options)


def test_only_new_rows_are_scored_by_clones_and_pickles_too(tmp_path, scored):
    x, step = rows_of(50, 2), scaled(tmp_path / "new" / "folder")
    assert np.array_equal(step.fit_transform(x[[*range(30), 3, 3]]), 2 * x[[*range(30), 3, 3]])
    assert scored() == 30
    assert np.array_equal(clone(step).transform(x[::-1].astype(float)), 2 * x[::-1])
    assert scored() == 20
    assert np.array_equal(pickle.loads(pickle.dumps(step)).transform(x), 2 * x)
    assert scored() == 0


@pytest.mark.parametrize(
    ("body", "table", "options"),
    [
        ("(string[N,1] x) => (y) { y = Identity(x) }", {"x": ["a", "é", "", "a"]}, {}),
        ("(float[N,T] x) => (y, z) { y = Neg(x) z = Shape(x) }", {"x": [[1], [], [2, 3], [1]]}, {}),
        ("(float[N,T] x) => (y) { y = Neg(x) }", {"x": [[1], None, [1, 0], [1]]}, {}),
        (
            "(float[N,T] x, float[N,T] m) => (y) { y = Mul(x, m) }",
            {"x": [[1], [1, 0], [2, 3, 4], [1]]},
            {"inputs": {"x": Input("x", pad=0, mask="m")}},
        ),
        ("(float[2] x) => (y) { y = SequenceConstruct(x, x) }", {"x": [[1, 2], [3, 4]] * 2}, {}),
        (
            "(int64[N] a, int64[N] b) => (y) { y = Sub(a, b) }",
            {"a": [1, 2, None], "b": [2, 1, 1]},
            {},
        ),
        (
            '(map(string, float) x) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["u", "v"]>(x) }',
            {"x": [{"u": 1.0, "v": 2.0}, {"u": 2.0, "v": 1.0}]},
            {},
        ),
    ],
)
@pytest.mark.parametrize("layout", ["flat", "nested"])
def test_hits_equal_a_run_for_any_kind_of_cell(tmp_path, scored, body, table, options, layout):
    step = OnnxTransformer(model(body), layout=layout, handle_missing="propagate", **options)
    expected = step.fit_transform(table := pa.table(table))
    assert step.set_params(cache=tmp_path).transform(table).equals(expected)
    scored()
    assert step.transform(table).equals(expected)
    assert scored() == 0


def test_other_settings_and_models_miss(tmp_path):
    x = rows_of(5, 2)
    for k in (2, 3):
        assert np.array_equal(scaled(tmp_path, k).transform(x), k * x)
    path, product = tmp_path / "m.onnx", "(float[N,2] x) => (y) { y = MatMul(x, w) }"
    for seed in (0, 1):
        (tmp_path / "data").unlink(missing_ok=True)
        save(model(product, w=(w := rows_of(2, 600, seed=seed))), path, location="data")
        assert_close(OnnxTransformer(path, cache=tmp_path).fit_transform(x), x @ w, 1e-6)


def test_another_tokenizer_length_or_pooling_misses(tmp_path):
    def both(**options):
        step = embedder(tmp_path, **options)
        with warnings.catch_warnings(action="ignore"):
            cached = step.fit_transform(["a b c"]).item()
            assert cached == clone(step).set_params(cache=None).transform(["a b c"]).item()
        return cached

    found = [both(outputs=Output("y", pool="max")), both(inputs=Text(0, max_length=3)), both()]
    (tokenizer,) = (tmp_path / "model").rglob("tokenizer.json")
    tokenizer.write_text(tokenizer_json(special=False))
    assert len({*found, both()}) == 4


def test_pairs_are_not_confused_and_hits_still_warn_of_truncation(tmp_path, scored):
    step, pairs = (
        embedder(tmp_path, inputs=Text([0, 1], max_length=7)),
        [("a b", "c"), ("a", " bc")],
    )
    pairs += [("a b c a b c", "a")] * 2
    for count in (3, 0):
        with pytest.warns(OnnxTransformWarning, match="2 texts in column 0, 1 were truncated"):
            result = step.fit_transform(pairs)
        assert (scored(), len(np.unique(result))) == (count, 3)


def test_an_image_counts_by_its_content(tmp_path, scored):
    def png(grey):
        PIL.Image.new("L", (1, 1), grey).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    source, path = Image(0, scale=1, channels="L"), tmp_path / "a.png"
    options = {"inputs": source, "cache": tmp_path, "handle_missing": "propagate"}
    step = OnnxTransformer(identity("float[N,1,1,1]"), **options)
    for grey in (5, 6):
        path.write_bytes(png(grey))
        os.utime(path, (0, 0))
        table = pd.DataFrame({0: [str(path), png(grey), png(7)[:-25], png(7)[:-25]]})
        np.testing.assert_array_equal(
            step.transform(table).y.astype(float), [grey] * 2 + [np.nan] * 2
        )


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("y = RandomUniformLike(x)", {}, "RandomUniformLike node.* is random"),
        ("y = Softmax<axis=0>(x)", {"mix_rows": True}, "mix_rows"),
    ],
)
def test_rows_that_mix_or_are_random_are_never_cached(tmp_path, body, options, reason):
    step = OnnxTransformer(model(f"(float[N,2] x) => (y) {{ {body} }}"), cache=tmp_path, **options)
    with pytest.warns(OnnxTransformWarning, match=f"The cache is not used, because .*{reason}"):
        step.fit_transform(rows_of(4, 2))
    assert not list(tmp_path.iterdir())


def test_a_bad_row_is_named_and_earlier_windows_are_kept(tmp_path, scored):
    step = embedder(tmp_path).fit(["a"])
    texts = [f"a {i}" for i in range(17_000)]
    with pytest.raises(CastError, match="in row 16999"):
        step.transform([*texts[:-1], None])
    scored()
    step.transform(texts[:2048])
    assert scored() == 0


@pytest.mark.parametrize(
    "change",
    [
        "value = zeroblob(length(value))",
        "value = substr(value, 1, 6)",
        "value = 7",
        "value = (SELECT value FROM entries WHERE id = 9)",
    ],
)
def test_a_damaged_entry_is_computed_again(tmp_path, scored, change):
    x, step = rows_of(9, 2), scaled(tmp_path)
    step.transform(x)
    with contextlib.closing(sqlite3.connect(tmp_path / "rows-v1.sqlite")) as database, database:
        database.execute(f"UPDATE entries SET {change} WHERE id < 3")
    scored()
    with pytest.warns(OnnxTransformWarning, match="damaged data for 2 rows"):
        assert np.array_equal(step.transform(x), 2 * x)
    assert np.array_equal(step.transform(x), 2 * x)
    assert scored() == 2


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_file_never_gives_a_wrong_value(tmp_path, scored, seed):
    x, step, random = rows_of(2000, 2), scaled(tmp_path), np.random.default_rng(seed)
    step.fit_transform(x)
    data = np.fromfile(path := tmp_path / "rows-v1.sqlite", np.uint8)
    data[random.integers(len(data), size=4 ** (seed % 6))] ^= 0x55
    data[: len(data) // (1 + (seed == 6))].tofile(path)
    with warnings.catch_warnings(action="ignore", category=OnnxTransformWarning):
        for _ in range(3):
            assert np.array_equal(step.transform(x), 2 * x)


def test_an_unusable_folder_is_only_a_warning(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(OnnxTransformWarning, match="cannot be used"):
        assert scaled(tmp_path / "file").transform([[1, 2]]).tolist() == [[2, 4]]


@pytest.mark.slow
@needs_posix("rlimits")
def test_a_full_disk_is_only_a_warning(tmp_path):
    code = f"""if True:
        import resource, signal, numpy as np
        from tests.engine.test_cache import rows_of, scaled
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        x = rows_of(30_000, 2)
        assert np.array_equal(scaled({str(tmp_path)!r}).transform(x), 2 * x)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, "cannot be used" in done.stderr) == (0, True), done.stderr
    assert np.array_equal(scaled(tmp_path).transform(x := rows_of(30_000, 2)), 2 * x)


def test_the_least_recently_used_rows_go(tmp_path, scored):
    step = OnnxTransformer(identity("float[N,250]"), cache=tmp_path, cache_limit="1MiB")
    x = rows_of(1100, 250)
    for part in (x[:700], x[:100], x[700:]):
        step.transform(part)
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) <= 2**20
    scored()
    step.transform(np.vstack([x[:100], x[700:]]))
    assert scored() == 0
    assert np.array_equal(step.transform(x), x)
    assert scored() > 0


def test_calls_at_the_same_time_share_the_rows_out(tmp_path, scored):
    x = rows_of(3000, 2)
    steps = [scaled(tmp_path).fit(x) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert all(np.array_equal(y, 2 * x) for y in threads.map(lambda s: s.transform(x), steps))
    assert scored() == len(x)


def test_the_claims_of_a_dead_process_lapse(tmp_path, monkeypatch):
    x, step = rows_of(3, 2), scaled(tmp_path)
    step.transform(x)
    monkeypatch.setattr("onnxtransform._engine.reuse.store._CLAIM_SECONDS", 1.2)
    with contextlib.closing(sqlite3.connect(tmp_path / "rows-v1.sqlite")) as database, database:
        database.execute("INSERT INTO claims SELECT key, x'00', strftime('%s') FROM entries")
        database.execute("DELETE FROM entries")
    assert np.array_equal(step.transform(x), 2 * x)


@pytest.mark.slow
def test_a_grid_search_opens_the_model_once_and_scores_each_row_once(tmp_path, scored, monkeypatch):
    fits, fit_schema = [], task.fit_schema
    monkeypatch.setattr(task, "fit_schema", lambda *given: fits.append(1) or fit_schema(*given))
    texts, y = [" ".join("abc"[int(d)] for d in np.base_repr(i, 3)) for i in range(40)], [0, 1] * 20
    pipeline = make_pipeline(embedder(tmp_path), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [0.1, 1, 10]}).fit(texts, y)
    assert (scored(), len(fits)) == (40, 1)
    plain = clone(search).set_params(estimator__onnxtransformer__cache=None).fit(texts, y)
    assert np.array_equal(search.predict_proba(texts), plain.predict_proba(texts))
    assert "the tokens of 0" in search.best_estimator_[0].plan_.inputs[0].fed_from


def test_the_clones_that_a_search_sends_to_a_worker_share_one_fit(tmp_path, monkeypatch):
    fits, fit_schema = [], task.fit_schema
    monkeypatch.setattr(task, "fit_schema", lambda *given: fits.append(1) or fit_schema(*given))
    step = embedder(tmp_path)
    monkeypatch.chdir(step.model.parent)
    sent = pickle.dumps(clone(step).set_params(model=step.model.name))
    assert step.model.read_bytes() not in sent
    monkeypatch.chdir(tmp_path)
    first, second = (pickle.loads(sent).fit(["a"]) for _ in range(2))
    assert (first.transform(["a b"]), len(fits)) == (second.transform(["a b"]), 1)
    assert step.model.read_bytes() in pickle.dumps(second)


def test_a_fit_is_not_taken_over_once_the_model_is_replaced(tmp_path):
    step = embedder(tmp_path)
    before = step.fit_transform(["a"])
    other = save(model(TOKENS.replace("y = ", "f = ").replace("}", "y = Neg(f) }")), tmp_path / "o")
    os.replace(other, step.model)
    assert clone(step).fit_transform(["a"]) == -before
    with pytest.raises(CastError, match="in row 0"):
        clone(step).fit([None, "a"])


def test_a_classifier_has_a_cache_too(tmp_path, scored):
    step = OnnxClassifier(identity("float[N,2]"), logits="y", cache=tmp_path).fit(
        x := rows_of(30, 2)
    )
    assert np.array_equal(step.predict(x), x.argmax(1))
    assert np.array_equal(step.predict_proba(x).argmax(1), x.argmax(1))
    assert scored() == 30


@pytest.mark.parametrize("options", [{"cache": True}, {"cache": ""}, {"cache_limit": "much"}])
def test_bad_options(tmp_path, options):
    with pytest.raises(OnnxTransformError, match=f"{next(iter(options))}="):
        scaled(tmp_path).set_params(**options).fit([[1, 2]])


@pytest.mark.parametrize(("width", "runs"), [(2048, 3), (64, 600)])
def test_without_a_cache_a_costly_model_scores_equal_rows_once(scored, width, runs):
    w, x = weights(600, width), rows_of(3, 600)[[0, 1, 2] * 200]
    step = OnnxTransformer(model("(float[N,600] x) => (y) { y = MatMul(x, w) }", w=w))
    assert_close(step.transform(x), x @ w, 1e-5)
    assert scored() == runs


def test_an_index_that_leads_to_the_wrong_rows_is_damage(tmp_path):
    x, step = rows_of(9, 2), scaled(tmp_path)
    step.transform(x)
    with contextlib.closing(sqlite3.connect(path := tmp_path / "rows-v1.sqlite")) as database:
        (key,) = database.execute("SELECT key FROM entries WHERE id = 5").fetchone()
    data = path.read_bytes()
    assert data.count(key + b"\x05") >= 1
    path.write_bytes(data.replace(key + b"\x05", key + b"\x06"))
    with pytest.warns(OnnxTransformWarning, match="damaged"):
        assert np.array_equal(step.transform(x), 2 * x)
    assert np.array_equal(step.transform(x), 2 * x)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("tokenizers.__version__", "0.0.1"),
        ("onnxtransform._engine.reuse.identity._code_digest", lambda: "other"),
    ],
)
def test_an_upgrade_misses(tmp_path, scored, monkeypatch, name, other):
    saved = pickle.dumps(embedder(tmp_path).fit(["a"]))
    for count in (1, 0):
        pickle.loads(saved).transform(["a"])
        assert scored() == count
    monkeypatch.setattr(name, other)
    pickle.loads(saved).transform(["a"])
    assert scored() == 1


def test_images_that_appear_between_hashing_and_feeding_are_not_equal(tmp_path, monkeypatch):
    paths = [str(tmp_path / f"{grey}.png") for grey in range(3)]
    step = OnnxTransformer(identity("float[N,1,1,1]"), inputs=Image(0, scale=1, channels="L"))
    step.set_params(cache=tmp_path).fit(pd.DataFrame({0: [PIL.Image.new("L", (1, 1))]}))
    new_rows = reused_rows.Reuse._new_rows

    def write_images(*arguments):
        for grey, path in enumerate(paths):
            PIL.Image.new("L", (1, 1), grey).save(path)
        return new_rows(*arguments)

    monkeypatch.setattr(reused_rows.Reuse, "_new_rows", write_images)
    assert step.transform(pd.DataFrame({0: paths})).y.tolist() == [0, 1, 2]


def test_a_fit_is_not_taken_over_once_the_problem_type_changes(tmp_path):
    body = (
        "(int64[N,T] input_ids) => (y) { e = Gather(t, input_ids) y = ReduceSum<keepdims=0>(e, a) }"
    )
    path = save_encoder(tmp_path, model(body, t=weights(20, 3), a=[1]))
    step = OnnxClassifier(path, inputs=Text(0), logits="y", cache=tmp_path / "rows")
    assert step.fit(["a"]).predict_proba(["a"]).sum() == pytest.approx(1)
    (tmp_path / "config.json").write_text('{"problem_type": "multi_label_classification"}')
    assert clone(step).fit(["a"]).predict_proba(["a"]).sum() != pytest.approx(1)
