"""``convert`` around its child process. conformance/test_convert.py has the real child."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from onnxtransform import ModelError, OnnxTransformer, OnnxTransformError, convert
from onnxtransform._cli.main import main
from onnxtransform._source.conversion import folders
from onnxtransform._source.conversion.sources import Source
from tests.helpers import ROOT
from tests.source.conversion.checkpoints import IN_A_SCRIPT, checkpoint, runs, wait_until


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_the_folder_works_by_name_and_is_made_once(tmp_path, out, capsys):
    source = checkpoint(tmp_path / "modèle [1]")
    assert convert(source, out / "a" / "m") == out / "a" / "m"
    assert OnnxTransformer(out / "a" / "m").transform([[3.0]]).tolist() == [[6.0]]
    shown = capsys.readouterr()
    assert "checking model.onnx" in shown.err and "chatters" not in shown.err + shown.out
    assert main(["convert", str(source), str(out / "a" / "m")]) == 0
    assert len(runs()) == 1 and os.listdir(out / "a") == ["m"]
    assert tmp_path.name not in (out / "a" / "m" / "conversion.json").read_text()


def test_a_destination_is_taken_only_if_it_is_empty(tmp_path, out, monkeypatch):
    source = checkpoint(tmp_path / "m")
    out.chmod(0o700)
    mode = out.stat().st_mode
    assert main(["convert", str(source), str(out), "--weights", "int8"]) == 0
    assert out.stat().st_mode == mode
    assert json.loads((out / "conversion.json").read_text())["weights"] == "int8"
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for taken in (out, source, source / "config.json"):
        with pytest.raises(ModelError, match="exists already, and is never replaced"):
            convert(source, taken)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(ModelError, match="is the working folder"):
        convert(source, ".")
    with pytest.raises(ModelError, match="Cannot write"):
        convert(source, source / "config.json" / "below")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_destination_that_appears_meanwhile_is_kept(tmp_path, out):
    source = checkpoint(tmp_path / "m", does="wait")
    with ThreadPoolExecutor() as pool:
        result = pool.submit(convert, source, out / "m")
        wait_until(runs)
        (out / "m").mkdir()
        (out / "m" / "notes").write_text("mine")
        (source / "go").touch()
    assert "Cannot write" in str(result.exception())
    assert sorted(out.rglob("*")) == [out / "m", out / "m" / "notes"]


def test_two_may_write_one_destination_at_once(tmp_path, out):
    source = checkpoint(tmp_path / "m", does="wait")
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(convert, source, out / "m")]
        wait_until(runs)
        results.append(pool.submit(convert, source, out / "m"))
        wait_until(lambda: len(runs()) == 2)
        (source / "go").touch()
    assert [each.result() for each in results] == [out / "m"] * 2 == [*out.iterdir()] * 2


@pytest.mark.parametrize(
    ("does", "words"),
    [
        ("die", "ended with the code 9(?s:.*)GiB of memory(?s:.*)a library chatters"),
        ("fill the disk", "No space left(?s:.*)free space"),
        ("differ", r"cannot be converted\. It differs\.\nHint: export it yourself\.$"),
        ("raise", "KeyError: 'the reason'\nHint(?s:.*)Traceback"),
        ("see a change", "changed while it was converted"),
    ],
)
def test_a_failure_says_why_and_leaves_nothing(tmp_path, out, does, words):
    with pytest.raises(ModelError, match=words):
        convert(checkpoint(tmp_path / "m", does=does), out / "m")
    assert not os.listdir(out) and not psutil.pid_exists(runs()[0])


@pytest.mark.parametrize(
    ("problem", "raised"),
    [(OSError(errno.ENOSPC, "No space"), ModelError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_at_the_last_moment_leaves_nothing(tmp_path, out, monkeypatch, problem, raised):
    def fail(_):
        raise problem

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        convert(checkpoint(tmp_path / "m"), out / "m")
    assert not os.listdir(out)


@pytest.mark.slow
@pytest.mark.parametrize("both", [False, True])
def test_killed_processes_leave_no_half_folder(tmp_path, out, both):
    source = checkpoint(tmp_path / "m", does="wait")
    code = IN_A_SCRIPT + "import sys, onnxtransform; onnxtransform.convert(*sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", code, source, out / "m"], cwd=ROOT) as parent:
        wait_until(runs)
        child = psutil.Process(runs()[0])
        if both:
            child.suspend()
        parent.kill()
    if both:
        child.kill()
        assert [name[0] for name in os.listdir(out)] == ["."]
        convert(checkpoint(tmp_path / "other"), out / "other")
    wait_until(lambda: os.listdir(out) == ["other"] * both)


@pytest.mark.parametrize(
    ("added", "removed", "words"),
    [
        ("pytorch_model.bin", "model.safetensors", "only as the pickle 'pytorch_model.bin'"),
        ("2_Dense/pytorch_model.bin", "", "only as the pickle '2_Dense/pytorch_model.bin'"),
        ("adapter_config.json", "", "an adapter(?s:.*)merge_and_unload"),
        ("tf_model.h5", "model.safetensors", r"lacks model\.safetensors"),
        ("notes.txt", "config.json", r"lacks config\.json"),
    ],
)
def test_what_cannot_be_converted_is_refused_at_once(tmp_path, out, added, removed, words):
    source = checkpoint(tmp_path / "m")
    (source / added).parent.mkdir(exist_ok=True)
    (source / added).touch()
    if removed:
        (source / removed).unlink()
    for call in (lambda: convert(source, out), lambda: OnnxTransformer(source).fit([[1.0]])):
        with pytest.raises(ModelError, match=words):
            call()
    assert not runs()


def test_wrong_arguments_and_a_missing_extra_are_named(tmp_path, out, monkeypatch):
    source = checkpoint(tmp_path / "m")
    for model in ("owner/repo", source / "model.safetensors", "hf://o/r/model.onnx", b"", None):
        with pytest.raises(ModelError, match=r"neither a folder nor(?s:.*)hf://owner/repo"):
            convert(model, out)
    with pytest.raises(OnnxTransformError, match="did you mean 'int8'"):
        convert(source, out, weights="uint8")
    monkeypatch.setattr(folders, "LIBRARIES", ("json", "no_such_library"))
    for call in (lambda: convert(source, out), lambda: OnnxTransformer(source).fit([[1.0]])):
        with pytest.raises(ModelError, match=r"needs no_such_library(?s:.*)pip install .\.\[conv"):
            call()


def test_only_the_models_own_files_count(tmp_path):
    own = [
        *("config.json", "model.safetensors", "modules.json", "README.md", "LICENSE"),
        *("tokenizer_config.json", "vocab.txt", "spiece.model", "sentencepiece.bpe.model"),
        *("sentence_xlm-roberta_config.json", "config_sentence_transformers.json"),
        *("generation_config.json", "1_Pooling/config.json", "head/model.safetensors"),
    ]
    others = [
        *("train.json", "predictions.txt", "trainer_state.json", "training_args.bin"),
        *("pytorch_model.bin", "consolidated.safetensors", "._config.json", "modeling.py"),
        *("checkpoint-500/config.json", "checkpoint-500/model.safetensors"),
    ]
    for name in own + others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('[{"path": ""}, {"path": "head"}]')
    assert sorted(Source.of(tmp_path).files()) == sorted(own)
