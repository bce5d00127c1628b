"""Run the dense layers behind a table's columns natively, with all that follows from them alone.

A model that takes one matrix of numbers stays with ONNX Runtime, unless it is an export, whose
inputs have limits that the step checks as it reads.
"""

import functools
import math
from dataclasses import replace

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from onnxtransform._core.types import Array
from onnxtransform._execution.dense import values
from onnxtransform._execution.dense.compiler import Compiler
from onnxtransform._execution.dense.labels import Labels, labels_at
from onnxtransform._execution.dense.layers import first_layer
from onnxtransform._execution.dense.logarithms import LogarithmTracer
from onnxtransform._execution.dense.step import Dense, Result
from onnxtransform._execution.dense.values import MOST_WEIGHT_BYTES, Values
from onnxtransform._execution.rules.rule import GraphView, Rule
from onnxtransform._execution.trees import elements
from onnxtransform._execution.trees.feature_matrix import features_of
from onnxtransform._execution.trees.features import Features
from onnxtransform._graph.node import Node

# ONNX Runtime is faster for many small models side by side, and at writing out a wide result.
_MOST_FIRST_PRODUCTS, _NARROW = 4, 64
_MOST_OPERANDS = 2**22


class _Matcher:
    """Each first product gets one step. A further match gives it again, with one more output."""

    def __init__(self, view: GraphView) -> None:
        self._view, self._values = view, Values(view)
        self._is_export = view.graph.model.proto.producer_name == "onnxtransform"
        self._features: dict[Node, Features | None] = {}
        self._steps: dict[Node, Dense] = {}

    def features_for(self, name: str) -> Features | None:
        """Give the features that a tensor is computed from, if a step should do that."""
        tensor = self._values.tensors.get(name)
        if tensor is None or tensor.shape[1:] or len(self._values.firsts) > _MOST_FIRST_PRODUCTS:
            return None
        if (first := tensor.first) not in self._features:
            self._features[first] = self._features_of(first)
        features = self._features[first]
        if features is None or tensor.value.width > max(_NARROW, *features.shape):
            return None
        return features

    def match(self, name: str) -> Dense | None:
        if (features := self.features_for(name)) is None:
            return None
        earlier = self._steps.get(first := self._values.tensors[name].first)
        with np.errstate(all="ignore"):
            step = self._step(first, features, (*(earlier.outputs if earlier else ()), name))
        self._steps[first] = step
        return replace(step, replaces=earlier.outputs) if earlier else step

    def _features_of(self, first: Node) -> Features | None:
        graph, (name, weights) = self._view.graph, first.inputs
        if len(graph.consumers[name]) > 1 or name in graph.outputs:
            return None
        if not (self._is_export or graph.inputs.keys() - {name}):
            return None
        features = features_of(name, self._view, tracing=LogarithmTracer)
        if features is None or graph.inputs.keys().isdisjoint(features.inputs):
            return None
        if not (self._is_export or features.categories or len(features.inputs) > 1):
            return None
        shares = sum(each.vocabulary.size for each in features.categories)
        known = self._view.array(weights, MOST_WEIGHT_BYTES)
        if known is None or known.dtype != features.dtype or not np.isfinite(known).all():
            return None
        return features if shares * known.shape[1] <= _MOST_OPERANDS else None

    def _constant(self, name: str) -> Array:
        value = self._view.array(name, MOST_WEIGHT_BYTES)
        assert value is not None
        return value.astype(np.float64)

    def _step(self, first: Node, features: Features, outputs: tuple[str, ...]) -> Dense:
        graph, tensors = self._view.graph, [self._values.tensors[name] for name in outputs]
        dtypes = [tensor_dtype_to_np_dtype(each.element_type) for each in tensors]
        ends = [name not in graph.consumers for name in outputs]
        # A later node may compare a float with a threshold, and an export's inputs are finite.
        folds = self._is_export and all(
            is_end or dtype.kind != "f" for is_end, dtype in zip(ends, dtypes, strict=True)
        )
        columns, width = dict[int, range](), 0
        for position in sorted({each.input for each in features.numbers.values()}):
            shape = self._view.sizes[features.inputs[position]].shape or ()
            columns[position] = range(width, width := width + math.prod(shape[1:]))
        starts = {position: own.start for position, own in columns.items()}
        read = functools.partial(first_layer, features, starts, width, folds=folds)
        compiled = Compiler([each.value for each in tensors], self._constant, read, folds)
        shapes = [each.shape for each in tensors]
        return Dense(
            node=first,
            inputs=features.inputs,
            outputs=outputs,
            features=features,
            columns=columns,
            first=compiled.first,
            registers=compiled.registers,
            instructions=compiled.instructions,
            results=[*map(Result, compiled.results, shapes, dtypes, ends)],
        )


def match(node: Node, view: GraphView) -> Dense | Labels | None:
    matcher = view.shared(_Matcher)
    labels = labels_at(node, view)
    if labels and matcher.features_for(labels.inputs[0]):
        return labels
    return matcher.match(node.outputs[0])


RULE = Rule(
    match, ends=(*values.FORMS, "Gather"), forms={**elements.FORMS, **values.FORMS}, saves="time"
)
