"""Planning time against the number of nodes, and the cost of refusing a model past the limits."""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from benchmarks.harness import alternate, memory_meter, report
from onnxtransform import ModelError, OnnxTransformer, describe
from onnxtransform._backends.choice import ChosenBackend
from onnxtransform._backends.settings import resolve_settings
from onnxtransform._core.batch_shape import BatchShape, InputShape
from onnxtransform._core.specs import Output
from onnxtransform._model.model import locate, open_model
from onnxtransform._scoring.prepared import prepare
from tests.model.test_hostile import PAST_THE_LIMITS

WIDTH = 32


def write_chain(path: Path, count: int) -> None:
    """Residual blocks of five nodes: a Constant, a product with its own weight, and three more."""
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
    model = open_model(locate(path))
    prepared = prepare(model, {"y": Output(model.proto.graph.output[0].name)}, ())
    chosen = ChosenBackend(prepared.model, resolve_settings(backend=backend))
    chosen.schedule(BatchShape((InputShape("x0", (WIDTH,), 0),)), 1000).sections()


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
        for count, path in paths.items():
            start = time.perf_counter()
            OnnxTransformer(path, backend=backend).fit(np.ones((3, WIDTH)))
            print(f"  all of fit, {count:,} nodes: {time.perf_counter() - start:.1f} s", flush=True)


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
