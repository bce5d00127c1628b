"""Tell where a NaN, or a whole number that must be rounded, would give a wrong result."""

import functools
import math

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node
from onnxtransform._graph.readers import Read, Readers
from onnxtransform._model.ensembles import OPERATORS, read_ensemble

# These operators choose a class or a neighbour even from NaN, and the result does not show it.
_PICKING = ("ArgMax", "ArgMin", "LinearClassifier", "SVMClassifier", "TopK")
# A comparison with NaN is false. That may be meant, but not in scikit-learn, which refuses NaN.
_COMPARING = ("Binarizer", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# The model's author has decided what becomes of a NaN here.
_HANDLING = ("Equal", "IsNaN", "LabelEncoder", "OneHotEncoder", "Where", *_COMPARING, *OPERATORS)

# These libraries' models take the input's own type, so they see the same rounded number.
_SOURCES_THAT_ROUND = ("pytorch", "tf2onnx", "keras2onnx", "jax2onnx", "CatBoost", "ML.NET")
# With the mean this many deviations from 0, float32 is still exact to 1e-5 of a deviation.
_MOST_DEVIATIONS = 160


class Tolerance:
    """Its methods give a flag for each place in a row, or a single one if there is no width."""

    def __init__(self, analysis: Analysis) -> None:
        self._graph, self._readers = analysis.graph, Readers(analysis)
        self._producer = analysis.graph.model.proto.producer_name

    def takes_nan(self, name: str, width: int | None) -> Array:
        """Whether the model deals with a NaN, or passes it on to its outputs."""
        takes = np.ones(width or 1, bool)
        for read in self._readers.of(name, width) if name in self._spoilt_by_nan else ():
            if not (node := read.node) or not self._is_spoilt(node, read.tensor):
                continue
            if node.op in OPERATORS and read.positions is not None:
                tested = read_ensemble(node.proto, self._graph.model).features
                takes[read.places[np.isin(read.positions, tested)]] = False
            else:
                takes[read.places] = False
        return takes

    def takes_rounding(self, name: str, width: int | None) -> Array:
        """Whether the digits that the input's type drops are known not to matter."""
        takes = np.ones(width or 1, bool)
        for read in () if self._producer in _SOURCES_THAT_ROUND else self._readers.of(name, width):
            takes[read.places[~self._ignores_last_digits(read)]] = False
        return takes

    @functools.cached_property
    def _spoilt_by_nan(self) -> set[str]:
        """The tensors in which a NaN may change an output to another ordinary value."""
        spoilt: set[str] = set()
        for node in reversed(self._graph.nodes):
            spoilt.update(each for each in node.reads if self._is_spoilt(node, each, spoilt))
        return spoilt

    def _is_spoilt(self, node: Node, tensor: str, later: set[str] | None = None) -> bool:
        if self._has_no_side_for_nan(node):
            return True
        if tensor in self._tested_for_nan:
            return False
        if node.op in _PICKING or (node.op in _COMPARING and self._producer == "skl2onnx"):
            # The scores of a linear classifier are NaN, so only its label misleads.
            label = node.outputs[0]
            is_used = label in self._graph.outputs or label in self._graph.consumers
            if is_used or node.op != "LinearClassifier":
                return True
        imputes = node.op == "Imputer" and math.isnan(node.attribute("replaced_value_float", 0))
        if imputes or node.op in _HANDLING or node.traits.reads_only_shape:
            return False
        return not (self._spoilt_by_nan if later is None else later).isdisjoint(node.writes)

    @functools.cached_property
    def _tested_for_nan(self) -> set[str]:
        return {node.input(0) for node in self._graph.all_nodes() if node.op == "IsNaN"}

    def _has_no_side_for_nan(self, node: Node) -> bool:
        """Whether these are scikit-learn's own trees, whose sides for NaN skl2onnx leaves out."""
        if node.op not in OPERATORS or self._producer != "skl2onnx":
            return False
        ensemble = read_ensemble(node.proto, self._graph.model)
        return not ensemble.sends_missing_to_yes and not ensemble.tests_less_than

    def _ignores_last_digits(self, read: Read) -> Array:
        """A flag for each of the places that are read."""
        node, count = read.node, len(read.places)
        if node and node.op in OPERATORS:
            # scikit-learn's trees round their input to float32, and so does XGBoost, whose trees
            # alone test for "less than". LightGBM and histogram boosting compare doubles.
            ensemble = read_ensemble(node.proto, self._graph.model)
            if self._has_no_side_for_nan(node) or ensemble.tests_less_than:
                return np.ones(count, bool)
            if read.positions is not None:
                return ~np.isin(read.positions, ensemble.features)
        elif node and (deviations := self._mean_in_deviations(node, read.tensor)) is not None:
            if read.positions is None or len(deviations) <= read.positions.max():
                return np.full(count, deviations.max() <= _MOST_DEVIATIONS)
            return np.asarray(deviations[read.positions] <= _MOST_DEVIATIONS)
        return np.zeros(count, bool)

    def _mean_in_deviations(self, node: Node, tensor: str) -> Array | None:
        """The size of each of a scaler's offsets once it is scaled."""
        if node.op == "Scaler":
            offset, scale = (np.array(node.attribute(name, [])) for name in ("offset", "scale"))
        else:
            later = self._graph.consumers.get(node.outputs[0], [])
            if node.op != "Sub" or node.input(0) != tensor or len(later) != 1:
                return None
            if later[0].op not in ("Mul", "Div"):
                return None
            offset, scale = (self._readers.constant(each.input(1)) for each in (node, later[0]))
            with np.errstate(divide="ignore"):
                scale = scale if later[0].op == "Mul" else 1 / scale
        return np.abs(offset * scale) if offset.size and offset.shape == scale.shape else None
