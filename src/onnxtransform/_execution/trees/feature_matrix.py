"""Describe a feature matrix by where each of its columns comes from."""

import math

import numpy as np
import onnx

from onnxtransform._core.errors import OnnxTransformError
from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.rules.rule import GraphView
from onnxtransform._execution.trees.category_table import CategoryTable
from onnxtransform._execution.trees.elements import FORMS, LOOKED_UP, LOOKUPS, TESTED, Tracer
from onnxtransform._execution.trees.features import Features, Number


def may_hold_categories(name: str, view: GraphView) -> bool:
    """A quick test, which spares most models the trace."""
    return name in view.shared(_looked_up)


def _looked_up(view: GraphView) -> set[str]:
    found: set[str] = set()
    for node in view.graph.nodes:
        starts = node.op in LOOKUPS
        if node.op == "Equal":  # masks and shapes compare integers too, so only strings count here
            starts = view.shapes[node.reads[0]].element_type == onnx.TensorProto.STRING
        if starts or (node.op in FORMS and not found.isdisjoint(node.reads)):
            found.update(node.writes)
    return found


def features_of(
    name: str, view: GraphView, integers: bool = False, tracing: type[Tracer] = Tracer
) -> Features | None:
    """Describe a tensor of floats that has a row for each row of its origins, or give None.

    With ``integers`` it may also be of int64, if all of it is looked up.
    """
    tracer = view.shared(tracing)
    trace = tracer.trace(name)
    if trace is None or len(trace) != 1 or (trace["state"] == TESTED).any():
        return None
    table = CategoryTable(name, trace.ravel(), tracer, view.graph)
    numbers, dtype = {}, None
    for place, (origin, column, state, kind, program) in enumerate(trace.ravel().tolist()):
        if state != LOOKED_UP:
            numbers[place] = Number(table.positions[origin], column, tracer.programs[program])
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
    try:
        categories = table.categories()
    except (OnnxTransformError, OverflowError):
        return None
    dtype = categories[0].values.dtype if categories else dtype
    allowed = [FLOAT32, np.float64, *([np.int64] if integers and not numbers else [])]
    if dtype is None or dtype not in allowed:
        return None
    texts = tuple(
        (position, math.prod(origin.shape))
        for position, origin in enumerate(table.origins)
        if origin.element_type == onnx.TensorProto.STRING
    )
    inputs = tuple(origin.name for origin in table.origins)
    return Features(inputs, dtype, trace.shape[1:], numbers, categories, texts)
