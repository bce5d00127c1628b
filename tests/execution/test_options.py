import os

import numpy as np
import onnxruntime as ort
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from onnxtransform import (
    ModelError,
    OnnxTransformer,
    OnnxTransformError,
    OnnxTransformWarning,
    configure,
)
from onnxtransform._platform.resources import default_memory_limit
from tests.helpers import assert_close, identity, mlp, model, plain_ort, rows_of, run_python
from tests.marks import needs_linux

NET, X = mlp(8, 16, 4), rows_of(5, 8)
EXPECTED = plain_ort(NET, {"x0": X})[0]


def session_of(step):
    (entry,) = step.fit(X)._engine().executor._runner._loader._entries.values()
    return entry.loaded.session._session


@pytest.mark.parametrize(
    ("provider", "hint"),
    [
        ("CUDAExecutionProvider", "install a build"),
        (("TensorrtExecutionProvider", {"trt_fp16_enable": True}), "install a build"),
        ("CPUExecutionProvder", "did you mean 'CPUExecutionProvider'"),
        (("MyExecutionProvider", {"library_path": "missing.so"}), "missing.so"),
    ],
)
def test_a_provider_that_does_not_load_is_an_error_unless_allowed(provider, hint):
    providers = [provider, "CPUExecutionProvider"]
    with pytest.raises(ModelError, match=f"(?s)did not load.*{hint}.*fallback_to_cpu"):
        OnnxTransformer(NET, providers=providers).fit(X)
    with pytest.warns(OnnxTransformWarning, match="did not load"):
        assert_close(
            OnnxTransformer(NET, providers=providers, fallback_to_cpu=True).transform(X), EXPECTED
        )


def test_a_listed_provider_that_the_session_drops_is_an_error(monkeypatch):
    """As when a GPU build finds no driver: ONNX Runtime warns, and goes on with the CPU."""
    monkeypatch.setattr(
        "onnxtransform._execution.ort.providers._BUILT_IN",
        {"CUDAExecutionProvider", "CPUExecutionProvider"},
    )
    with (
        pytest.warns(UserWarning, match="CUDA"),
        pytest.raises(ModelError, match=r"'CUDAExecutionProvider' did not load"),
    ):
        OnnxTransformer(NET, providers=["CUDAExecutionProvider"]).fit(X)


@pytest.mark.skipif(
    "AzureExecutionProvider" not in ort.get_available_providers(), reason="needs a second provider"
)
def test_other_providers_run_but_do_not_stream():
    providers = [
        "AzureExecutionProvider",
        ("CPUExecutionProvider", {}),
    ]  # with no node for the first
    assert session_of(OnnxTransformer(NET, providers=providers)).get_providers()[0] == providers[0]
    with pytest.raises(OnnxTransformError, match="CPU only"):
        OnnxTransformer(NET, providers=providers, backend="stream").fit(X)


def test_session_options_reach_the_session():
    options = {
        "intra_op_num_threads": 3,
        "inter_op_num_threads": 2,
        "execution_mode": "ORT_PARALLEL",
        "graph_optimization_level": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
        "enable_cpu_mem_arena": False,
        "enable_mem_pattern": False,
        "session.disable_prepacking": True,
    }
    step = OnnxTransformer(NET, session_options=options)
    real = session_of(step).get_session_options()
    assert (real.intra_op_num_threads, real.inter_op_num_threads) == (3, 2)
    assert (real.execution_mode.name, real.graph_optimization_level.name) == (
        "ORT_PARALLEL",
        "ORT_ENABLE_BASIC",
    )
    assert (real.enable_cpu_mem_arena, real.enable_mem_pattern) == (False, False)
    assert real.get_session_config_entry("session.disable_prepacking") == "1"
    assert_close(step.set_params(backend="stream").transform(X), EXPECTED)


def test_a_custom_operator_library(backend):
    extensions = pytest.importorskip("onnxruntime_extensions")
    upper = model("(string[N] x) => (string[N] y) { y = ai.onnx.contrib.StringUpper(x) }")
    upper.opset_import.add(domain="ai.onnx.contrib", version=1)
    with pytest.raises(ModelError, match="custom_op_libraries"):
        OnnxTransformer(upper, backend=backend).transform(["a"])
    options = {"custom_op_libraries": [extensions.get_library_path()]}
    assert OnnxTransformer(upper, backend=backend, session_options=options).transform(
        ["a", "b"]
    ).tolist() == [["A"], ["B"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"session_options": {"intra_op_threads": 1}}, "did you mean 'intra_op_num_threads'"),
        ({"session_options": {"execution_mode": "fast"}}, "ORT_SEQUENTIAL"),
        ({"session_options": {"custom_op_libraries": ["missing.so"]}}, "missing.so"),
        ({"session_options": {"intra_op_num_threads": 1}, "threads": 1}, "Both threads and"),
        ({"session_options": ort.SessionOptions()}, "not a dict"),
        ({"stream_options": {"prefech": False}}, "did you mean 'prefetch'"),
        ({"stream_options": {"activations": "int4"}}, "'uint8'"),
        ({"providers": [3]}, "list of names"),
        ({"backend": "streem"}, "did you mean 'stream'"),
        ({"threads": 0}, "positive integer"),
        ({"batch_size": 1.5}, "positive integer"),
        ({"layout": "wide"}, "'nested'"),
        ({"handle_missing": "drop"}, "'propagate'"),
        ({"embed_model": "yes"}, "'auto'"),
    ],
)
def test_a_bad_parameter_says_what_would_do(options, message):
    with pytest.raises(OnnxTransformError, match=message):
        OnnxTransformer(NET, **options).fit(X)


def test_configure_fills_in_unset_parameters_of_fitted_steps_too():
    inner = make_column_transformer((OnnxTransformer(NET), list(range(8))))
    pipeline = make_pipeline(inner, OnnxTransformer(identity("float[N,4]"), threads=1)).fit(X)
    assert configure(pipeline, threads=3, memory_limit="1GiB") is pipeline
    first, last = inner.transformers_[0][1], pipeline[-1]
    assert (first.threads, last.threads, last.memory_limit) == (3, 1, "1GiB")
    assert first.plan_.threads == 3
    with pytest.raises(OnnxTransformError, match="cannot set 'layout'"):
        configure(pipeline, layout="flat")


def test_verbose_shows_rows_per_second(capsys):
    OnnxTransformer(NET, verbose=True).transform(X)
    assert "5/5" in (shown := capsys.readouterr().err)
    assert "rows/s" in shown


@pytest.mark.slow
@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnx_runtime_starts_unless_asked_for(given, expected):
    code = """
        import os, sys
        class Spy:
            def find_spec(self, name, *_):
                if name == "onnxruntime":
                    print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
                    os._exit(0)
        sys.meta_path.insert(0, Spy())
        from onnxtransform import OnnxTransformer
    """
    others = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert run_python(code, env=others | given) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "cap",
    [
        pytest.param(
            "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
            marks=needs_linux("sched_setaffinity"),
        ),
        "os.environ['OMP_NUM_THREADS'] = '1'",
    ],
)
def test_threads_honour_affinity_and_worker_caps(cap):
    code = f"""
        import os; {cap}
        from onnxtransform import OnnxTransformer
        from tests.helpers import identity
        print(OnnxTransformer(identity("float[N]")).fit([[1]]).plan_.threads)
    """
    assert run_python(code) == "1"


@needs_linux("cgroups")
@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/task", "job", ("max", "current", "")),
        ("4:memory:/job/task", "memory/job", ("limit_in_bytes", "usage_in_bytes", "total_")),
    ],
)
def test_the_default_limit_respects_a_container(tmp_path, line, folder, names):
    files = {
        "proc/self/cgroup": line,
        f"sys/fs/cgroup/{folder}/memory.{names[0]}": "1500",
        f"sys/fs/cgroup/{folder}/memory.{names[1]}": "700",
        f"sys/fs/cgroup/{folder}/memory.stat": f"{names[2]}inactive_file 200",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_memory_limit(tmp_path) == 600


def test_an_opset_that_is_too_new_names_both_versions(backend):
    proto = model("(float[N] x) => (float[N] y) { y = Neg(x) }", opset=99)
    with pytest.raises(
        ModelError, match=r"opset 99, but ONNX Runtime [\d.]+ supports up to opset \d+"
    ):
        OnnxTransformer(proto, backend=backend).fit(np.ones((1, 1)))


def test_text_models_need_no_english_locale():
    lower = model('(string[1] x) => (y) { y = StringNormalizer<case_change_action="LOWER">(x) }')
    assert OnnxTransformer(lower).transform(["ÉCOLE"]).tolist() == [["école"]]
