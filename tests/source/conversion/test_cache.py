"""A name without an ONNX file is converted once, and its pickles find that conversion again."""

import os
import pickle
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client
from sklearn import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from onnxtransform import ModelError, OnnxClassifier, OnnxTransformer, describe
from onnxtransform._source.conversion import folders
from tests.helpers import run_python
from tests.marks import needs_posix
from tests.source.conversion.checkpoints import (
    IN_A_SCRIPT,
    checkpoint,
    multiplier,
    runs,
    wait_until,
)
from tests.source.test_hub import NEW, OLD, run  # noqa: F401

ROW = [[3.0]]


def scored(step):
    return step.transform(ROW).item()


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path, monkeypatch):
    source = checkpoint(tmp_path / "m")
    step = OnnxTransformer(source, embed_model=False).fit(ROW)
    saved, twin = pickle.dumps(step), clone(step)
    with monkeypatch.context() as patch:
        patch.setattr(folders, "LIBRARIES", ("no_such_library",))
        copy = shutil.copytree(source, tmp_path / "copy")
        assert scored(OnnxTransformer(source)) == scored(OnnxTransformer(copy)) == 6
    assert len(runs()) == 1 and sorted(os.listdir(source)) == ["config.json", "model.safetensors"]
    checkpoint(source, 5)
    assert scored(step) == scored(pickle.loads(saved)) == 6
    assert scored(twin.fit(ROW)) == scored(clone(step)) == scored(step.fit(ROW)) == 15
    assert len(runs()) == 2


@needs_posix("time at which a file's status changed")
def test_large_weights_that_keep_their_size_and_time_are_seen_to_change(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxtransform._source.conversion.sources.MIB", 0)
    weights = checkpoint(tmp_path / "m") / "model.safetensors"
    before = weights.stat()
    assert scored(OnnxTransformer(weights.parent)) == 6
    weights.write_bytes(multiplier(5))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scored(OnnxTransformer(weights.parent)) == 15


@needs_posix("permissions of this kind")
def test_only_its_owner_can_read_the_cache(tmp_path, cache):
    describe(checkpoint(tmp_path / "m"))
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_a_conversion_that_lost_a_file_is_made_again(tmp_path, cache):
    describe(source := checkpoint(tmp_path / "m"))
    (lost,) = cache.glob("*/config.json")
    lost.unlink()
    describe(source)
    assert lost.exists() and len(runs()) == 2


def test_those_who_ask_at_once_share_one_conversion(tmp_path):
    source = checkpoint(tmp_path / "m", does="wait")
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(scored, OnnxTransformer(source)) for _ in range(3)]
        wait_until(runs)
        (source / "go").touch()
    assert [each.result() for each in results] == [6] * 3 and len(runs()) == 1


def test_a_pickle_on_another_machine_converts_again_or_says_what_to_do(
    tmp_path, cache, monkeypatch
):
    source = checkpoint(tmp_path / "m")
    small, whole = (
        pickle.dumps(OnnxTransformer(source, embed_model=embeds).fit(ROW))
        for embeds in (False, "auto")
    )
    (entry,) = cache.glob("local-*")
    kept = entry.rename(tmp_path / "kept")

    def elsewhere(machine):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        return scored(pickle.loads(small))

    assert elsewhere("the same versions") == 6
    (source / "other").write_bytes(multiplier(2.5))
    monkeypatch.setenv("STAND_IN_WEIGHTS", "other")
    with pytest.raises(ModelError, match=f"Other versions(?s:.*){entry.name}.*embed_model=True"):
        elsewhere("other versions")
    monkeypatch.setattr(folders, "LIBRARIES", ("no_such_library",))
    with pytest.raises(ModelError, match=r"pip install.*\nOr copy the folder"):
        elsewhere("no extra")
    checkpoint(source, 5)
    with pytest.raises(ModelError, match="has changed since"):
        elsewhere("changed")
    shutil.rmtree(source)
    assert scored(pickle.loads(whole)) == 6
    shutil.copytree(kept, tmp_path / "copied" / "onnxtransform" / "converted" / entry.name)
    assert elsewhere("copied") == 6


@pytest.mark.slow
def test_a_repository_is_converted_at_its_commit_and_then_works_offline(tmp_path, cache, run):  # noqa: F811
    for commit, factor in ((OLD, 2), (NEW, 5)):
        (checkpoint(tmp_path / commit, factor) / "pytorch_model.bin").write_text("not needed")
    fit = IN_A_SCRIPT + "step = OnnxTransformer('hf://o/r', embed_model=False).fit([[1.0]])\n"
    show = "print([each.transform([[3.0]]).item() for each in steps])"
    save = "open(sys.argv[1], 'wb').write(pickle.dumps(step)); steps = [step]\n"
    assert run(fit + save + show, "one") == [6]
    assert not list((tmp_path / "one").rglob("*.bin"))
    by_name = "steps = [OnnxTransformer('hf://o/r')]\n"
    assert run(by_name + show, "one", HF_HUB_OFFLINE="1") == [6]
    (tmp_path / "main").write_text(NEW)
    shutil.rmtree(cache)
    load = "step = pickle.load(open(sys.argv[1], 'rb')); steps = [step, sklearn.clone(step)]\n"
    assert run(IN_A_SCRIPT + load + show, "two") == [6, 15]


@pytest.mark.slow
def test_workers_that_lack_the_conversion_make_it_once(tmp_path, cache):
    table = pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0]})
    step = OnnxTransformer(checkpoint(tmp_path / "m"), embed_model=False).fit(table)
    lazy = step.transform(dd.from_pandas(table, npartitions=4))
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        client.run(exec, IN_A_SCRIPT, {})
        shutil.rmtree(cache)
        assert lazy.compute().to_numpy().ravel().tolist() == [2, 4, 6, 8]
    assert len(runs()) == 2


@pytest.mark.slow
def test_the_parent_imports_no_library_of_the_childs(tmp_path):
    for name in ("torch", "transformers", "onnxscript"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    code = f"""
import sys, onnxtransform
from onnxtransform._source.conversion import child
from tests.source.conversion.checkpoints import STAND_IN
sys.path.insert(0, sys.argv[1]); child.COMMAND = STAND_IN
print(onnxtransform.OnnxTransformer(sys.argv[2]).transform({ROW}).item())"""
    assert run_python(code, tmp_path, checkpoint(tmp_path / "m")) == "6.0"


def test_asking_for_a_classifiers_attributes_converts_nothing(tmp_path):
    classifier = OnnxClassifier(checkpoint(tmp_path / "m"))
    for each in (classifier, make_pipeline(classifier), GridSearchCV(classifier, {})):
        assert hasattr(each, "predict_proba")
        assert not any(hasattr(each, name) for name in ("decision_function", "classes_"))
        dir(each)
    assert not runs()
