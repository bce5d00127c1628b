"""The row cache among forks, other users, other kernels and a memory limit."""

import gc
import os
import stat
import threading
import weakref

import numpy as np
import pytest
from sklearn.base import clone

from onnxtransform import OnnxTransformer, OnnxTransformWarning, compress
from onnxtransform._execution.runtime import Runtime
from onnxtransform._scorer import shared_fits
from tests.engine.test_cache import embedder, scaled, scored  # noqa: F401
from tests.helpers import mlp, rows_of, run_python
from tests.marks import needs_linux, needs_posix


@pytest.mark.slow
@needs_posix("fork")
def test_a_fork_while_another_thread_writes(tmp_path):
    code = """
        import os, signal, sys, threading, time, warnings
        from onnxtransform._engine.reuse import store
        from tests.engine.test_cache import rows_of, scaled
        warnings.simplefilter("error", UserWarning)
        step, writing, evict = scaled(sys.argv[1]).fit([[1, 2]]), threading.Event(), store._evict
        store._evict = lambda *given: (writing.set(), time.sleep(0.3), evict(*given))
        thread = threading.Thread(target=step.transform, args=[rows_of(500, 2)])
        thread.start()
        writing.wait()
        if not (child := os.fork()):
            signal.alarm(50)
            x = rows_of(700, 2)
            os._exit(int((step.transform(x) != 2 * x).any()))
        thread.join()
        print(os.waitpid(child, 0)[1])"""
    assert run_python(code, tmp_path) == "0"


@needs_posix("permission bits")
def test_only_its_owner_can_enter_a_folder_that_we_make(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o775)
    for name, mode in (("shared", 0o775), ("new", 0o700)):
        scaled(tmp_path / name).transform([[1, 2]])
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == mode


def test_read_access_is_enough_for_hits(tmp_path, scored, monkeypatch):  # noqa: F811
    x, step = rows_of(30, 2), scaled(tmp_path)
    step.transform(x[:20])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions would not stop root
    scored()
    assert np.array_equal(step.transform(x[:20]), 2 * x[:20]) and scored() == 0
    with pytest.warns(OnnxTransformWarning, match="not kept"):
        assert np.array_equal(step.transform(x), 2 * x) and scored() == 10
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_each_backend_gets_the_values_of_its_own_kernels(tmp_path, scored):  # noqa: F811
    path, x = compress(mlp(128, 128), tmp_path / "m.onnx", weights="int4"), rows_of(9, 128)
    steps = [OnnxTransformer(path, backend=backend) for backend in ("auto", "stream")]
    plain = [step.transform(x) for step in steps]
    assert not np.array_equal(*plain)
    for misses in (9, 0):
        for step, expected in zip(steps, plain, strict=True):
            scored()
            cached = clone(step).set_params(cache=tmp_path / "rows").transform(x)
            assert np.array_equal(cached, expected) and scored() == misses


def test_fits_start_no_thread_and_keep_no_model(tmp_path, monkeypatch):
    released, release = [], Runtime.release
    monkeypatch.setattr(Runtime, "release", lambda each: released.append(1) or release(each))
    threads, step = set(threading.enumerate()), embedder(tmp_path)
    fitted = [clone(step).fit(["a"]) for _ in range(50)]
    (engine,) = {weakref.ref(each._engine()) for each in fitted}
    assert set(threading.enumerate()) <= threads and not released
    del fitted
    assert released == [1]
    del step
    gc.collect()
    assert engine() is None


def test_a_clone_takes_over_a_local_model_however_late(tmp_path, monkeypatch):
    step = embedder(tmp_path).fit(["a"])
    monkeypatch.setattr(shared_fits, "_HUB_FRESH_SECONDS", -1)
    assert clone(step).fit(["a"])._engine() is step._engine()


PEAK = """
    import sys, numpy as np, pyarrow as pa
    from onnxtransform import OnnxTransformer
    from tests.helpers import model, weights

    def peak():
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024

    folder, kind, rows = sys.argv[1], sys.argv[2], int(sys.argv[3])
    x = np.random.default_rng(0).random((rows, 4 if kind == "long" else 1000))
    x[1::3] = x[0]
    graph = f"(float[N,{x.shape[1]}] x) => (y) {{ h = MatMul(x, w) y = ReduceMax(h, one) }}"
    w = weights(x.shape[1], 1100 if kind == "wide" else 1)
    if kind == "long":
        x[100:] = x[np.arange(100, rows) % 100]
    if kind == "strings":
        graph = "(string[N,1000] x) => (y) { y = Gather<axis=1>(x, one) }"
        x = pa.table([pa.array((c * 1e6).astype(int)).cast("string") for c in x.T], [*map(str, range(1000))])
    step = OnnxTransformer(model(graph, w=w, one=[1]), memory_limit="48MiB", cache=folder or None)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = peak()
    for _ in range(2):
        step.fit_transform(x)
    print(peak() - before - 4 * rows / 2**20)"""


@pytest.mark.slow
@needs_linux("peak that can be reset")
@pytest.mark.parametrize(
    ("kind", "rows", "cached"),
    [
        ("wide", 10_000, True),
        ("wide", 10_000, False),
        ("strings", 1000, True),
        ("long", 5_000_000, True),
    ],
)
def test_reuse_stays_inside_the_memory_limit(tmp_path, kind, rows, cached):
    assert float(run_python(PEAK, tmp_path if cached else "", kind, rows, timeout=600)) < 48
