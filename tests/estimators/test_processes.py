from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

from onnxtransform import OnnxTransformer
from tests.helpers import assert_close, mlp, plain_ort, rows_of, run_python
from tests.marks import needs_posix

NET, X = mlp(200, 300, 4), rows_of(3000, 200)
EXPECTED = plain_ort(NET, {"x0": X})[0]
PARTS = [slice(start, start + size) for start in range(0, 1000, 100) for size in (1, 7, 2000)]


@pytest.mark.parametrize("fitted", [True, False])
def test_threads_share_one_estimator(backend, fitted):
    step = OnnxTransformer(NET, backend=backend)
    if fitted:
        step.fit(X).set_params(threads=3)  # so that the threads also race to build the engine
    with ThreadPoolExecutor(6) as pool:
        for part, result in zip(
            PARTS, pool.map(lambda part: step.transform(X[part]), PARTS), strict=True
        ):
            assert_close(result, EXPECTED[part])


@pytest.mark.slow
def test_joblib_workers(backend):
    step = OnnxTransformer(NET, backend=backend).fit(X)
    results = joblib.Parallel(2)(joblib.delayed(step.transform)(X[part]) for part in PARTS[:4])
    for part, result in zip(PARTS, results, strict=False):
        assert_close(result, EXPECTED[part])


@pytest.mark.slow
@needs_posix("fork")
@pytest.mark.parametrize(
    "in_child",
    ["assert np.allclose(step.transform(x), before, atol=1e-5)", "del step; gc.collect()", "pass"],
)
def test_a_forked_child_scores_or_frees_and_exits(backend, in_child):
    code = f"""
        import gc, os, sys, threading, warnings, numpy as np
        from onnxtransform import OnnxTransformer
        from tests.helpers import mlp, rows_of
        warnings.simplefilter("ignore", DeprecationWarning)
        x = rows_of(2000, 1000)
        step = OnnxTransformer(mlp(1000, 1000, 4), backend="{backend}", session_options={{"intra_op_num_threads": 3}}).fit(x)
        before = step.transform(x)
        if (child := os.fork()) == 0:
            {in_child}
            sys.exit(0)
        print(os.waitpid(child, 0)[1], np.array_equal(step.transform(x), before))
    """
    assert run_python(code, timeout=60) == "0 True"


@pytest.mark.slow
@pytest.mark.parametrize("work", ["many batches", "one endless run"])
def test_ctrl_c_stops_the_work_and_leaves_the_estimator_usable(backend, work):
    code = f"""
        import os, signal, threading, time, numpy as np
        from onnxtransform import OnnxTransformer
        from tests.helpers import mlp, model
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if "{work}" == "many batches":
            proto, small, large = mlp(1, 3000, 3000, 1), np.ones((2, 1)), np.ones((2_000_000, 1))
        else:
            proto = model('''(int64 n) => (y) {{ y = Loop(n, go, zero) <body = b (int64 i, bool c, float s) => (bool d, float t) {{
                d = Identity(c) t = Cos(s) }}> }}''', go=True, zero=np.float32(0))
            small, large = np.array([[1]]), np.array([[2**60]])
        step = OnnxTransformer(proto, backend="{backend}").fit(small)
        before, threads, sent = step.transform(small), threading.active_count(), []
        timer = threading.Timer(0.5, lambda: (sent.append(time.monotonic()), signal.raise_signal(signal.SIGINT)))
        timer.start()
        try:
            step.transform(large)
        except KeyboardInterrupt:
            timer.join()
            print(time.monotonic() - sent[0], threading.active_count() == threads, np.array_equal(step.transform(small), before))
    """
    seconds, *checks = run_python(code, timeout=60).split()
    assert checks == ["True", "True"]
    assert float(seconds) < 5  # the work itself would take minutes, or never end
