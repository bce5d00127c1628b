"""A task of two graphs, which this module adds with one line in the registry."""

import gc
import os
import pickle
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from onnxtransform import MemoryLimitError, ModelError, OnnxTransformer, SchemaError, to_onnx
from onnxtransform._core.batch_shape import BatchShape, InputShape, Reserve
from onnxtransform._core.byte_sizes import MIB, parse_bytes
from onnxtransform._core.columns import Block, single_columns
from onnxtransform._core.message import parts_of
from onnxtransform._execution.executor import analyse
from onnxtransform._execution.opening import check_opening
from onnxtransform._execution.scheduler.loader import Loader
from onnxtransform._execution.settings import resolve_settings
from onnxtransform._source.bundle import Bundle
from onnxtransform._tasks import registry
from onnxtransform._tasks.task import Task
from tests.execution.test_memory_limit import METER
from tests.helpers import assert_close, mlp, model, plain_ort, rows_of, run_python, save
from tests.marks import needs_posix

WIDTH = 16
X = rows_of(300, WIDTH)
SHAPE = BatchShape((InputShape("x0", (WIDTH,), 0),))


@dataclass(frozen=True, kw_only=True)
class Chain(Task):
    """Feeds the main graph's result to a second graph, beside some state of its own."""

    name = "chain"
    other_graphs = {"second": "second.onnx"}  # noqa: RUF012
    state_bytes: int = 0

    @classmethod
    def of_model(cls, configuration):
        if configuration.architecture == "Chain":
            return cls(state_bytes=configuration.network["state_bytes"])
        return None

    def scoring(self, engine, schema, graphs, runtime):
        second = runtime.executor(analyse(graphs["second"], runtime.settings.ort))
        state = Reserve(self.state_bytes)
        second.plan(SHAPE, schema.sample[1], state)

        def score(call):
            names, columns = zip(*single_columns(engine.score(call)), strict=True)
            values = np.column_stack(columns)

            def job(rows):
                return SimpleNamespace(
                    feeds=lambda: {"x0": values[rows]},
                    finish=lambda outputs: np.copyto(values[rows], outputs[0]),
                )

            second.make_room(SHAPE, state)
            held = np.ones(self.state_bytes, np.uint8)
            plan = second.plan(SHAPE, len(values), state)
            starts = range(0, len(values), plan.batch_rows)
            second.run(plan, (job(slice(n, n + plan.batch_rows)) for n in starts))
            del held
            return [Block(names, values)]

        return score


TASK = Chain


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "TASKS", {"chain": __name__, **registry.TASKS})


def make_folder(folder, hidden=(32,), state_mib=0):
    for seed, name in enumerate(["model.onnx", "second.onnx"]):
        save(mlp(WIDTH, *hidden, WIDTH, seed=100 * seed), folder / name)
    config = f'{{"architectures": ["Chain"], "state_bytes": {state_mib * MIB}}}'
    (folder / "config.json").write_text(config)
    return folder


def expected(folder, x=X):
    (middle,) = plain_ort(folder / "model.onnx", {"x0": x})
    return plain_ort(folder / "second.onnx", {"x0": middle})[0]


@pytest.fixture
def small(tmp_path):
    return make_folder(tmp_path / "small")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Each graph has 48 MiB of weights."""
    return make_folder(tmp_path_factory.mktemp("large"), (1024,) * 13)


@pytest.fixture
def loads(monkeypatch):
    """The steps that were loaded, and had not been."""
    found, load = [], Loader.load

    def counting(self, steps, *arguments):
        found.extend(each for each in steps if (each.step, each.setup) not in self._entries)
        load(self, steps, *arguments)

    monkeypatch.setattr(Loader, "load", counting)
    return found


MEASURE = f"""
from {__name__} import X, registry
registry.TASKS = dict(chain={__name__!r}, **registry.TASKS)
result, backend, limit, *models = sys.argv[1:]
make = onnxtransform.OnnxTransformer
before = start()
steps = [make(each, backend=backend, memory_limit=f"{{limit}}MiB", threads=2).fit(X) for each in models]
for x in X, X[:1], X:
    for step in steps:
        x = step.transform(x)
measured = peak() - before
np.save(result, x)
engine = steps[0]._engine()
print(measured, engine.executor.peak_bytes(engine.usual_plan(engine.usual_reserve)) / 2**20)
"""


def measure(tmp_path, backend, limit, *models):
    """The measured and the predicted peak in MiB, and the result."""
    printed = run_python(METER + MEASURE, tmp_path / "result.npy", backend, limit, *models)
    return *map(float, printed.split()), np.load(tmp_path / "result.npy")


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "limit"), [("auto", 88), ("ort", 180)])
def test_two_graphs_keep_one_limit_that_a_limit_for_each_would_break(
    tmp_path, large, backend, limit
):
    measured, predicted, result = measure(tmp_path, backend, limit, large)
    assert 48 < measured <= predicted <= limit
    assert_close(result, expected(large))
    apart, *_ = measure(tmp_path, backend, limit, large / "model.onnx", large / "second.onnx")
    assert apart > limit


@pytest.mark.slow
def test_the_predicted_peak_covers_graphs_that_stay_resident_together(tmp_path, large):
    measured, predicted, _ = measure(tmp_path, "auto", 1000, large)
    assert 96 < measured <= predicted < 1000


@pytest.mark.slow
def test_a_tasks_state_pushes_out_a_graph_that_would_otherwise_stay(tmp_path):
    folder = make_folder(tmp_path / "chain", (1024,) * 13, state_mib=100)
    measured, predicted, result = measure(tmp_path, "ort", 280, folder)
    assert 148 < measured <= predicted <= 280
    assert_close(result, expected(folder))


def least_limit(path, **options):
    with pytest.raises(MemoryLimitError) as caught:
        OnnxTransformer(path, memory_limit="1MiB", **options).fit(X)
    (fix,) = [
        p for p in parts_of(caught.value.hint) if getattr(p, "parameter", "") == "memory_limit"
    ]
    return parse_bytes(fix.value)


@pytest.mark.parametrize(("times", "stay"), [(1.2, False), (2.1, True), (3, True), (20, True)])
def test_graphs_stay_loaded_if_they_fit_together_and_else_give_way(tmp_path, loads, times, stay):
    folder, options = make_folder(tmp_path, (1024,) * 3), {"backend": "ort", "threads": 2}
    libraries = 28 * MIB
    one = least_limit(folder / "model.onnx", **options) - libraries
    step = OnnxTransformer(folder, memory_limit=libraries + times * one, **options).fit(X)
    for _ in range(3):
        loads.clear()
        results = [step.transform(x) for x in (X, X[:1])]
    assert len(loads) == (0 if stay else 4)
    assert_close(results[0], expected(folder))


@pytest.mark.parametrize("backend", ["auto", "stream"])
def test_small_graphs_stay_loaded_for_calls_of_one_row(small, loads, backend):
    step = OnnxTransformer(small, backend=backend, memory_limit="64MiB").fit(X)
    for _ in range(2):
        loads.clear()
        assert_close(step.transform(X[:1]), expected(small, X[:1]))
    assert not loads


def test_dropping_the_estimator_frees_the_runtime_without_the_garbage_collector(small):
    step = OnnxTransformer(small).fit(X)
    step.transform(X)
    runners = [weakref.ref(each.runner) for each in step._ready().runtime._accounts.values()]
    gc.collect()
    gc.disable()
    try:
        del step
        assert [each() for each in runners] == [None, None]
    finally:
        gc.enable()


def test_threads_share_graphs_that_give_way(tmp_path):
    folder = make_folder(tmp_path, (1024,) * 3)
    limit = least_limit(folder / "model.onnx", backend="ort") + 2 * MIB
    step = OnnxTransformer(folder, backend="ort", memory_limit=limit).fit(X)
    tables = [X[:rows] for rows in (1, 50, 2, 9)] * 2
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(step.transform, tables))
    whole = expected(folder)
    for result in results:
        assert_close(result, whole[: len(result)])


@pytest.mark.slow
@needs_posix("fork")
def test_a_forked_child_scores_while_its_parent_runs_a_graph(small):
    code = f"""
        import os, signal, sys, threading
        from {__name__} import X, OnnxTransformer, np, registry
        registry.TASKS = dict(chain={__name__!r}, **registry.TASKS)
        step = OnnxTransformer(sys.argv[1]).fit(X)
        before, turn = step.transform(X), step._ready().runtime._turn
        holder = threading.Thread(target=turn.acquire)
        holder.start(), holder.join()
        if not os.fork():
            signal.alarm(60)
            os._exit(not np.array_equal(step.transform(X), before))
        print(os.wait()[1])
    """
    assert run_python(code, small) == "0"


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("embed", [True, False])
def test_a_pickle_has_both_graphs_or_finds_them(small, embed, fitted):
    step, wanted = OnnxTransformer(small, embed_model=embed), expected(small)
    pickled = pickle.dumps(step.fit(X) if fitted else step)
    assert ((small / "second.onnx").read_bytes() in pickled) == embed
    if embed:
        shutil.rmtree(small)
    loaded = pickle.loads(pickled)
    assert_close((loaded if fitted else loaded.fit(X)).transform(X), wanted)
    assert_close(pickle.loads(pickle.dumps(loaded)).fit(X).transform(X), wanted)


def test_a_moved_folder_is_found_with_set_params(small):
    pickled = pickle.dumps(OnnxTransformer(small, embed_model=False).fit(X))
    moved = small.rename(small.with_name("moved"))
    assert_close(pickle.loads(pickled).set_params(model=moved).transform(X), expected(moved))


def test_a_change_to_the_second_graphs_file_is_noticed(tmp_path):
    folder = make_folder(tmp_path, (1024,))
    options = {"backend": "stream", "stream_options": {"cache": False}, "embed_model": False}
    step = OnnxTransformer(folder, **options).fit(X)
    pickled = pickle.dumps(step)
    save(mlp(WIDTH, 1024, WIDTH, seed=7), folder / "second.onnx")
    for each in step, pickle.loads(pickled):
        with pytest.raises(ModelError, match="not the one that this estimator was fitted with"):
            each.transform(X)
    assert_close(step.fit(X).transform(X), expected(folder))


def test_a_missing_second_graph_is_named(small):
    os.remove(small / "second.onnx")
    with pytest.raises(ModelError, match=r"second\.onnx"):
        OnnxTransformer(small).fit(X)


def test_an_export_does_not_drop_the_second_graph(small):
    with pytest.raises(SchemaError, match="runs several"):
        to_onnx(OnnxTransformer(small).fit(X), X)


def test_the_profile_covers_both_graphs(small):
    def products(path):
        profile = OnnxTransformer(path).profile(X[:1])
        return profile.calls[profile.operator.str.contains("MatMul|Gemm")].sum()

    assert products(small) == 2 * products(small / "model.onnx") > 0


def test_tables_in_the_nodes_of_all_graphs_count_together_before_any_is_parsed(small):
    proto = model("(int64[N] x) => (int64[N] y) { y = ai.onnx.ml.LabelEncoder(x) }")
    for name in "keys_int64s", "values_int64s":
        proto.graph.node[0].attribute.append(onnx.helper.make_attribute(name, range(50_000)))
    for name in "model.onnx", "second.onnx":
        save(proto, small / name)
    settings = resolve_settings(memory_limit="28MiB")
    Bundle(small).open(lambda graphs: check_opening(settings, graphs))
    with pytest.raises(MemoryLimitError, match="of tables in its nodes"):
        OnnxTransformer(small, memory_limit="28MiB").fit(X)
