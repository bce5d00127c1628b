import os
import pickle
import pickletools
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from onnxtransform import ModelError, OnnxTransformer, Output
from tests.estimators import saved
from tests.helpers import assert_close, mlp, plain_ort, rows_of, run_python, save
from tests.marks import needs_posix

NET, OTHER, X = mlp(200, 200, 4), mlp(200, 200, 4, seed=5), rows_of(6, 200)
EXPECTED = plain_ort(NET, {"x0": X})[0]


@pytest.fixture
def path(tmp_path):
    return save(NET, tmp_path / "model" / "m.onnx", location="data")


@pytest.mark.slow
@pytest.mark.parametrize(
    "dump", [joblib.dump, lambda value, file: file.write_bytes(pickle.dumps(value))]
)
def test_a_pipeline_loads_scores_and_clones_in_a_new_process_without_the_file(
    tmp_path, path, backend, dump
):
    frame = pd.DataFrame(X).add_prefix("c")
    pipeline = make_pipeline(OnnxTransformer(path, backend=backend), StandardScaler(with_std=False))
    dump((pipeline.fit(frame), frame), tmp_path / "saved")
    shutil.rmtree(path.parent)
    code = """
        import sys, joblib, numpy, pickle, pyarrow, sklearn
        pipeline, frame = joblib.load(sys.argv[1] + "/saved")
        twin = pickle.loads(pickle.dumps(sklearn.clone(pipeline)))
        numpy.save(sys.argv[1] + "/out", [pipeline.transform(pyarrow.table(frame)), twin.fit_transform(frame)])
        print(pipeline[0].backend_)
    """
    assert run_python(code, tmp_path) == backend
    assert_close(np.load(tmp_path / "out.npy"), [EXPECTED - EXPECTED.mean(axis=0)] * 2)


@pytest.mark.parametrize(
    "source",
    [NET, *(kind(NET.SerializeToString()) for kind in (bytes, bytearray, memoryview))],
    ids=lambda source: type(source).__name__,
)
@pytest.mark.parametrize("fitted", [True, False])
def test_a_model_in_memory_is_stored_once(source, fitted):
    step = OnnxTransformer(source, embed_model=False)
    data = pickle.dumps(step.fit(X) if fitted else step)
    assert len(data) < NET.ByteSize() * 1.1
    assert pickle.loads(data).model == source
    assert len(repr(step)) < 100
    assert_close(pickle.loads(data).transform(X), EXPECTED)


def test_a_large_model_is_found_by_path_and_fingerprint(tmp_path, path, monkeypatch):
    monkeypatch.setattr("onnxtransform._source.bundle._AUTO_EMBED_BYTES", 100_000)
    monkeypatch.chdir(path.parent)
    data = pickle.dumps(OnnxTransformer("m.onnx").fit(X))
    assert len(data) < 10_000
    monkeypatch.chdir(tmp_path)
    assert_close(pickle.loads(data).transform(X), EXPECTED)

    moved = path.parent.rename(tmp_path / "moved") / "m.onnx"
    step = pickle.loads(data)
    with pytest.raises(ModelError, match=r"(?s)does not exist.*set_params\(model="):
        step.transform(X)
    assert_close(step.set_params(model=moved).transform(X), EXPECTED)

    save(OTHER, path, location="data")
    with pytest.raises(ModelError, match="not the one that this estimator was fitted with"):
        pickle.loads(data).transform(X)


def test_another_model_needs_another_fit(path):
    step = pickle.loads(pickle.dumps(OnnxTransformer(path).fit(X))).set_params(model=OTHER)
    for use in (step.transform, lambda _: pickle.dumps(step)):
        with pytest.raises(ModelError, match="fit again"):
            use(X)
    assert_close(step.fit_transform(X), plain_ort(OTHER, {"x0": X})[0])


def overwrite(file):
    with open(file, "r+b") as opened:
        opened.write(bytes(1000))
    os.utime(file, (1, 1))  # the clock may not have ticked since the file was written


@pytest.mark.parametrize("damage", [overwrite, lambda file: os.truncate(file, 10)])
def test_weights_changed_after_fit_give_the_old_results_or_an_error(path, damage):
    resident = OnnxTransformer(path, threads=1).fit(X)
    streamed = OnnxTransformer(path, backend="stream", stream_options={"cache": False}).fit(X)
    data = path.with_name("data")
    intact = data.read_bytes()
    damage(data)
    assert_close(resident.transform(X), EXPECTED)
    for use in (lambda: streamed.transform(X), lambda: pickle.dumps(resident)):
        with pytest.raises(ModelError):
            use()
    data.write_bytes(intact)
    assert_close(streamed.transform(X), EXPECTED)


def test_a_touched_file_is_still_the_model(path):
    step = OnnxTransformer(path, backend="stream", stream_options={"cache": False}).fit(X)
    os.utime(path.with_name("data"), (1, 1))
    assert_close(step.transform(X), EXPECTED)


@needs_posix("files that stay open between calls")
def test_a_fitted_estimator_outlives_its_deleted_files(path, backend):
    step = OnnxTransformer(path, backend=backend, stream_options={"cache": False}).fit(X)
    shutil.rmtree(path.parent)
    assert_close(step.transform(X), EXPECTED)
    assert_close(clone(pickle.loads(pickle.dumps(step))).fit_transform(X), EXPECTED)


@pytest.mark.slow
def test_the_backend_is_chosen_afresh():
    net, x = mlp(*[1024] * 9), rows_of(2, 1024)
    step = pickle.loads(pickle.dumps(OnnxTransformer(net).fit(x)))
    assert step.backend_ == "ort"
    assert step.set_params(memory_limit="48MiB").backend_ == "stream"
    assert_close(step.transform(x), plain_ort(net, {"x0": x})[0])


def test_a_newer_format_asks_for_an_upgrade():
    state = OnnxTransformer(NET).__getstate__()
    with pytest.raises(ModelError, match="upgrade"):
        OnnxTransformer(NET).__setstate__({**state, "format": state["format"] + 1})


@pytest.mark.parametrize("name", saved.CASES)
def test_pickles_name_no_private_module(tmp_path, name):
    step, data, _ = saved.CASES[name](tmp_path)
    texts = {
        text
        for _, text, _ in pickletools.genops(pickle.dumps(step.fit(data)))
        if isinstance(text, str)
    }
    assert [text for text in texts if text.startswith("onnxtransform")] == ["onnxtransform"]


@pytest.mark.parametrize(
    "file",
    sorted(saved.FOLDER.glob("*/*.pickle")),
    ids=lambda file: f"{file.parent.name}-{file.stem}",
)
def test_pickles_of_every_released_format_load(tmp_path, file):
    saved.check(file, tmp_path)


def test_the_current_format_has_its_fixtures():
    assert {file.stem for file in saved.current_folder().glob("*.pickle")} == set(saved.CASES)


@pytest.mark.parametrize(
    "file",
    sorted(saved.FOLDER.glob("format-[12]/*.pickle")),
    ids=lambda f: f"{f.parent.name}-{f.stem}",
)
def test_a_migrated_pickle_has_the_bindings_of_a_new_fit(tmp_path, file):
    step, data, _ = saved.CASES[file.stem](tmp_path)
    old, new = (each.__getstate__() for each in (pickle.loads(file.read_bytes()), step.fit(data)))
    for binding in new["schema"]["bindings"]:
        binding["allow_rounding"] = True  # a fitted estimator keeps the default that it had
    assert (old["format"], old["schema"]["bindings"]) == (new["format"], new["schema"]["bindings"])


TEXTS = pd.DataFrame({"t": ["a", "b c"]})


def test_a_pickle_by_name_without_modules_keeps_its_embeddings_and_a_new_fit_asks():
    """Its model gives each token's id, so the mean of those is the embedding."""
    file = saved.FOLDER / "format-4" / "old_defaults" / "without_modules.pickle"
    step, means = pickle.loads(file.read_bytes()), [(2 + 4 + 3) / 3, (2 + 5 + 6 + 3) / 4]
    for each in (step, pickle.loads(pickle.dumps(step))):
        assert each.transform(TEXTS).to_dict("list") == {"embedding": means}
    with pytest.raises(ModelError, match=r"(?s)pickle of an earlier release.*pool="):
        clone(step).fit(TEXTS)
    again = clone(step).set_params(outputs=Output("last_hidden_state", pool="max"))
    assert again.fit_transform(TEXTS).iloc[:, 0].tolist() == [4, 6]


def test_a_pickle_that_counts_robertas_positions_from_zero_says_so():
    file = saved.FOLDER / "format-2" / "old_defaults" / "roberta_positions.pickle"
    step = pickle.loads(file.read_bytes())
    for use in (step.transform, pickle.loads(pickle.dumps(step)).transform, clone(step).fit):
        with pytest.raises(ModelError, match="RoBERTa"):
            use(TEXTS)
