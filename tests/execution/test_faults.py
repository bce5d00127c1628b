"""Files that change under a running transform, and what a long life leaves behind."""

import contextlib
import os
import pickle

import pytest

from onnxtransform import ModelError, OnnxTransformer
from onnxtransform._execution.scheduler.waves import Waves
from tests.helpers import assert_close, mlp, plain_ort, rows_of, run_python, save
from tests.marks import needs_linux, needs_posix
from tests.systems import IS_WINDOWS

NET, X = mlp(*[1500] * 6, 4), rows_of(40, 1500)
EXPECTED = plain_ort(NET, {"x0": X})[0]


def truncate(path):
    os.truncate(path, 5000)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


def make_unreadable(path):
    """Its open descriptor becomes one that fails every read, as after a disk or network fault."""
    (descriptor,) = (
        int(n)
        for n in os.listdir("/proc/self/fd")
        if os.path.realpath(f"/proc/self/fd/{n}") == str(path)
    )
    os.dup2(other := os.open(path, os.O_WRONLY), descriptor)
    os.close(other)


@pytest.mark.slow
@needs_posix("writes to a file that is open")
@pytest.mark.parametrize(
    "damage",
    [
        truncate,
        overwrite,
        pytest.param(make_unreadable, marks=needs_linux("/proc")),
    ],
)
@pytest.mark.parametrize("stage", [0, 2])
def test_weights_damaged_in_mid_transform(tmp_path, monkeypatch, damage, stage):
    path = save(NET, tmp_path / "m.onnx", location="data")
    data, intact = tmp_path / "data", (tmp_path / "data").read_bytes()
    step = OnnxTransformer(path, memory_limit="48MiB", stream_options={"cache": False}).fit(X)
    run_stage = Waves._run_stage

    def sabotage(self, index, wave):
        if index == stage:
            monkeypatch.undo()
            damage(data)
        run_stage(self, index, wave)

    monkeypatch.setattr(Waves, "_run_stage", sabotage)
    with pytest.raises(ModelError, match="Hint: restore"):
        step.transform(X)
    data.write_bytes(intact)
    assert_close(step.transform(X), EXPECTED)


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere a file's times show each write at once")
def test_a_writer_and_a_transform_exclude_each_other(tmp_path, monkeypatch):
    path = save(NET, tmp_path / "m.onnx", location="data")
    step = OnnxTransformer(path, memory_limit="48MiB", stream_options={"cache": False}).fit(X)
    with (tmp_path / "data").open("r+b"), pytest.raises(ModelError, match="Cannot read"):
        step.transform(X)
    run_stage = Waves._run_stage

    def sabotage(self, index, wave):
        run_stage(self, index, wave)
        with pytest.raises(PermissionError):
            overwrite(tmp_path / "data")

    monkeypatch.setattr(Waves, "_run_stage", sabotage)
    assert_close(step.transform(X), EXPECTED)


def test_weights_replaced_by_a_rename_in_mid_transform_give_the_old_results(tmp_path, monkeypatch):
    path = save(NET, tmp_path / "m.onnx", location="data")
    step = OnnxTransformer(path, memory_limit="48MiB", stream_options={"cache": False}).fit(X)
    run_stage = Waves._run_stage

    def sabotage(self, index, wave):
        run_stage(self, index, wave)
        (tmp_path / "new").write_bytes(b"other")
        with pytest.raises(PermissionError) if IS_WINDOWS else contextlib.nullcontext():
            os.replace(tmp_path / "new", tmp_path / "data")

    monkeypatch.setattr(Waves, "_run_stage", sabotage)
    assert_close(step.transform(X), EXPECTED)


@pytest.mark.slow
@needs_posix("rlimits")
def test_a_pickle_with_external_data_writes_nothing(tmp_path, backend):
    path = save(NET, tmp_path / "model" / "m.onnx", location="data")
    (tmp_path / "saved").write_bytes(pickle.dumps(OnnxTransformer(path, backend=backend).fit(X)))
    (scratch := tmp_path / "scratch").mkdir()
    code = """
        import os, pickle, resource, sys, numpy, onnxtransform
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        step = pickle.loads(open(sys.argv[1], "rb").read())
        print(step.transform(numpy.ones((2, 1500))).shape, os.listdir())
    """
    assert (
        run_python(
            code, tmp_path / "saved", cwd=scratch, env={**os.environ, "TMPDIR": str(scratch)}
        )
        == "(2, 4) []"
    )


@pytest.mark.slow
@needs_linux("/proc")
def test_a_short_soak_leaves_no_threads_descriptors_or_memory():
    assert run_python("from benchmarks.soak import main; main(share=0.05)").count(": met") == 9


@pytest.mark.slow
@pytest.mark.parametrize("external", [{}, {"location": "weights"}])
def test_a_copy_that_keeps_size_and_time_is_noticed(tmp_path, external):
    path = save(NET, tmp_path / "a" / "m.onnx", **external)
    other = save(mlp(*[1500] * 6, 4, seed=9), tmp_path / "b" / "m.onnx", **external)
    file = path.with_name(external.get("location", path.name))
    step = OnnxTransformer(path, memory_limit="48MiB").fit(X)
    file.chmod(0o600)
    os.link(file, tmp_path / "link")
    file.rename(tmp_path / "moved").rename(file)
    assert_close(step.transform(X), EXPECTED)
    before, times = file.read_bytes(), file.stat()
    file.write_bytes(other.with_name(file.name).read_bytes())
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    for call in (lambda: step.transform(X), lambda: step.transform(X), lambda: pickle.dumps(step)):
        with pytest.raises(ModelError, match="not the one that this estimator was fitted with"):
            call()
    file.write_bytes(before)
    assert_close(step.transform(X), EXPECTED)
