"""Score a tree ensemble natively, straight from the columns behind its input.

The special cases are those of ONNX Runtime, whose results this must equal. Attributes that it
refuses are declined, so that it says why.
"""

import math
from typing import Any

import numpy as np
import onnx

from onnxtransform import _native
from onnxtransform._core.types import FLOAT32, Array, DType
from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.trees import elements
from onnxtransform._execution.trees.classes import classes_of
from onnxtransform._execution.trees.ensemble_step import Trees
from onnxtransform._execution.trees.feature_matrix import features_of
from onnxtransform._execution.trees.features import Category, Features, Number
from onnxtransform._graph.classifiers import CLASS_LISTS, target_count
from onnxtransform._graph.node import Node
from onnxtransform._model.ensembles import OPERATORS, read_ensemble

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# In the order in which ONNX Runtime numbers them. The specification of TreeEnsemble has the second
# and the third the other way round.
_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
# We make keys for every column that any tree tests, and ONNX Runtime reads only what a row meets.
_MOST_COLUMNS, _COLUMNS_PER_STEP = 4096, 4
_MOST_VALUES_PER_VOTE, _MOST_TARGETS = 16, 2**14
_DTYPES: dict[int, DType] = {
    onnx.TensorProto.FLOAT: FLOAT32,
    onnx.TensorProto.DOUBLE: np.dtype(np.float64),
}


def match(node: Node, view: GraphView) -> Trees | None:
    ensemble, targets = read_ensemble(node.proto, view.graph.model), target_count(node)
    if not ensemble.is_regular or not 0 < targets <= _MOST_TARGETS:
        return None
    if (features := tested_features(node, view, ensemble.features)) is None:
        return None
    other_type = (
        ensemble.has_double_tensor if features.dtype == FLOAT32 else ensemble.has_float_tensor
    )
    aggregate = _choice(node.attribute("aggregate_function", b"SUM"), _AGGREGATES)
    combine = {"MIN": "least", "MAX": "largest"}.get(aggregate, "sum")
    no_vote = -0.0 if combine == "sum" else -math.inf
    if other_type or not aggregate or (combine != "sum" and not ensemble.weights_are_finite):
        return None
    divisor = {"AVERAGE": ensemble.trees, "MIN": -1}.get(aggregate, 1)
    if (scoring := _scoring(node, ensemble, divisor, no_vote)) is None:
        return None
    columns, sources = feature_sources(features, ensemble.features)
    classes = classes_of(node)
    if not _is_worth_it(ensemble, len(columns)) or (node.traits.classifies and classes is None):
        return None
    return Trees(
        node=node,
        inputs=features.inputs,
        outputs=node.outputs,
        dtype=features.dtype if node.op == "TreeEnsemble" else FLOAT32,
        features=features,
        targets=targets,
        scoring=scoring,
        classes=classes,
        ensemble=ensemble,
        columns=columns,
        sources=sources,
        combine=combine,
        no_vote=no_vote,
    )


def tested_features(node: Node, view: GraphView, tested: list[int]) -> Features | None:
    name, width = node.inputs[0], max(tested, default=-1) + 1
    found = features_of(name, view)
    if found and len(found.shape) == 1 and width <= found.shape[0]:
        return found
    info = view.shapes[name]
    dtype = _DTYPES.get(info.element_type)
    if node.traits.classifies and info.element_type in (
        onnx.TensorProto.INT32,
        onnx.TensorProto.INT64,
    ):
        dtype = FLOAT32
    if dtype is None or len(info.axes or ()) != 2 or name in view.analysis.constants:
        return None
    return Features((name,), dtype, (width,), {place: Number(0, place) for place in tested})


def _choice(given: bytes | int, names: tuple[str, ...]) -> str:
    """The name that an attribute gives or numbers, or an empty string."""
    found = (name for number, name in enumerate(names) if given in (number, name.encode()))
    return next(found, "")


def _scoring(
    node: Node, ensemble: _native.Ensemble, divisor: int, no_vote: float
) -> _native.Scoring | None:
    base: list[Any] = node.attribute("base_values", [])
    if (tensor := node.attribute("base_values_as_tensor")) is not None:
        if base or len(tensor.dims) != 1:
            return None
        base = onnx.numpy_helper.to_array(tensor).tolist()
    transform, targets = (
        _choice(node.attribute("post_transform", b"NONE"), _TRANSFORMS),
        target_count(node),
    )
    labels, probabilities = "none", False
    if node.traits.classifies and targets == 2:
        labels = "binary"
        probabilities = ensemble.one_voted_target and not ensemble.has_negative_weight
        # ONNX Runtime leaves a score unset in the cases that are declined here.
        one_score = ensemble.targets == 1 and (transform != "PROBIT" or len(base) == 2)
        if len(base) > 2 or not (one_score or ensemble.always_votes_for_second):
            return None
    elif len(base) not in (0, targets) or (node.traits.classifies and targets == 1):
        return None
    elif node.traits.classifies:
        labels = "best"
    elif targets == 1 and transform in ("LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"):
        transform = "NONE"
    return (
        _native.Scoring(labels, transform, base, divisor, no_vote, probabilities)
        if transform
        else None
    )


def feature_sources(features: Features, tested: list[int]) -> tuple[list[Number], Array]:
    """The columns to read, and how each of the ensemble's features follows from one of them."""
    columns: list[Number] = []
    sources = np.tile([0, np.nan, 0, 0], (max(tested, default=-1) + 1, 1))
    pending = set(tested)
    for place in sorted(pending & features.numbers.keys()):
        sources[place, 0] = len(columns)
        columns.append(features.numbers[place])
    pending -= features.numbers.keys()
    for matrix, category in enumerate(features.categories, len(features.inputs)):
        codes_column = None
        for place in sorted(pending.intersection(category.places.tolist())):
            values = _values(category, place)
            pending.remove(place)
            if (one_hot := _as_one_hot(values)) is None:
                sources[place, 0] = len(columns)
                columns.append(Number(matrix, 0, table=values.tolist()))
                continue
            if codes_column is None:
                codes_column = len(columns)
                columns.append(Number(matrix, 0))
            sources[place] = codes_column, *one_hot
    sources[list(pending), 1] = 0  # what is left is always zero, so its splits fall away
    return columns, sources


def _values(category: Category, place: int) -> Array:
    values, own = np.zeros(category.vocabulary.size), category.places == place
    values[category.codes[own]] = category.values[own]
    return values


def _as_one_hot(values: Array) -> tuple[int, float, float] | None:
    """The one code whose value differs from all others, that value, and theirs."""
    bits = values.view(np.int64)
    for usual in (-1, 0):
        if len(odd := np.flatnonzero(bits != bits[usual])) == 1:
            return int(odd[0]), values[odd[0]], values[usual]
    return None


def _is_worth_it(ensemble: _native.Ensemble, columns: int) -> bool:
    leaves, widths = np.array(ensemble.sizes(4), float)[:, :2].T
    steps = np.log2(leaves).sum()
    return (
        ensemble.can_compile(columns)
        and columns <= min(_MOST_COLUMNS, 64 + _COLUMNS_PER_STEP * steps)
        and leaves @ widths <= 2**16 + _MOST_VALUES_PER_VOTE * ensemble.votes
    )


_NODES = (
    *("nodes_falsenodeids", "nodes_featureids", "nodes_hitrates", "nodes_modes"),
    *("nodes_missing_value_tracks_true", "nodes_truenodeids", "post_transform"),
)
_LISTS = (
    *_NODES,
    *("base_values", "base_values_as_tensor", "nodes_hitrates_as_tensor", "nodes_nodeids"),
    *("nodes_treeids", "nodes_values", "nodes_values_as_tensor"),
)
_VOTES = ("ids", "nodeids", "treeids", "weights", "weights_as_tensor")
_AGGREGATING = ("aggregate_function", "n_targets")
_TABLES = (
    *("leaf_targetids", "leaf_weights", "membership_values", "nodes_falseleafs", "nodes_splits"),
    *("nodes_trueleafs", "tree_roots"),
)
_FORMS = {
    "TreeEnsemble": Form(5, 5, 1, (*_NODES, *_TABLES, *_AGGREGATING)),
    "TreeEnsembleClassifier": Form(
        1, 5, 1, (*_LISTS, *CLASS_LISTS, *(f"class_{each}" for each in _VOTES)), outputs=2
    ),
    "TreeEnsembleRegressor": Form(
        1, 5, 1, (*_LISTS, *_AGGREGATING, *(f"target_{each}" for each in _VOTES))
    ),
}

RULE = Rule(match, ends=OPERATORS, forms={**elements.FORMS, **_FORMS}, saves="time")
