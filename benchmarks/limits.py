"""Planning time against the number of nodes, and the cost of refusing a model past the limits."""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from benchmarks.harness import alternate, memory_meter, report, session
from onnxtransform import ModelError, OnnxTransformer, Output, describe
from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._engine.prepared import prepare
from onnxtransform._execution.executor import analyse
from onnxtransform._execution.runtime import Runtime
from onnxtransform._execution.settings import resolve_settings
from onnxtransform._graph.graph import Graph
from onnxtransform._model.model import open_model
from onnxtransform._source.locating import locate
from tests.model.test_hostile import PAST_THE_LIMITS

WIDTH = 32


def write_chain(path: Path, count: int) -> None:
    """Residual blocks of five nodes: a Constant, a MatMul with its own weight, and three more."""
    nodes, weight = [], np.eye(WIDTH, dtype=np.float32)
    half = onnx.numpy_helper.from_array(np.float32(0.5))
    for i in range(blocks := count // 5):
        nodes += [
            helper.make_node("Constant", [], [f"c{i}"], value=half),
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"m{i}"]),
            helper.make_node("Tanh", [f"m{i}"], [f"t{i}"]),
            helper.make_node("Add", [f"x{i}", f"t{i}"], [f"s{i}"]),
            helper.make_node("Mul", [f"s{i}", f"c{i}"], [f"x{i + 1}"]),
        ]
    ends = [
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["N", WIDTH])]
        for i in (0, blocks)
    ]
    weights = [onnx.numpy_helper.from_array(weight, f"w{i}") for i in range(blocks)]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )


def plan(path: Path, backend: str) -> None:
    """All that fit does before the first session is built."""
    graph, settings = Graph.of(open_model(locate(path))), resolve_settings(backend=backend)
    prepared = prepare(analyse(graph, settings.ort), {"y": Output(graph.outputs[0])}, ())
    executor = Runtime(settings, [graph]).executor(prepared.analysis)
    executor.plan(BatchShape((InputShape("x0", (WIDTH,), 0),)), 1000)


def planning(folder: Path) -> None:
    paths = {count: folder / f"{count}.onnx" for count in (5_000, 50_000)}
    for count, path in paths.items():
        write_chain(path, count)
    for backend in ("ort", "stream"):
        seconds = alternate(
            {n: lambda p=path, b=backend: plan(p, b) for n, path in paths.items()}, 3
        )
        print(
            f"planning for {backend}: "
            + ", ".join(f"{n:,} nodes {s:.2f} s" for n, s in seconds.items())
        )
        report("time for ten times the nodes", seconds[50_000] / seconds[5_000], 15, at_most=True)

    def fit(**options):
        return lambda: OnnxTransformer(paths[50_000], **options).fit(np.ones((3, WIDTH)))

    fits = {backend: fit(backend=backend) for backend in ("auto", "stream")}
    seconds = alternate({"open": lambda: session(paths[50_000]), **fits}, 3)
    print(f"50,000 nodes: ONNX Runtime opens the graph in {seconds['open']:.1f} s")
    for name in fits:
        report(f"all of fit, backend {name}", seconds[name], 3 * seconds["open"] + 2, " s", True)


def refusals(folder: Path) -> None:
    seconds, added = [], []
    for name, (make, _) in PAST_THE_LIMITS.items():
        (path := folder / ("model.txt" if name == "lines" else "model.onnx")).write_bytes(make())
        peak, start = memory_meter(), time.perf_counter()
        with pytest.raises(ModelError):
            describe(path)
        seconds.append(time.perf_counter() - start)
        added.append(peak())
    print(f"refusing {len(seconds)} models past the limits")
    report("longest", max(seconds), 1, " s", at_most=True)
    report("most added memory", max(added), 256, " MiB", at_most=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        refusals(Path(scratch))
        planning(Path(scratch))
