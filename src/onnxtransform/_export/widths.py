"""Find the inputs in which the width of a float can matter beyond rounding.

A source computes in the width that it is given, and its graph in that of X. That changes only last
bits, unless a value then meets a threshold. Thresholds often lie on the very values of training.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from sklearn.preprocessing import FunctionTransformer

from onnxtransform._core.types import FLOAT32, FLOAT64
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import Field
from onnxtransform._export.operations import Arithmetic, Cast, Function, Indicate, Replace
from onnxtransform._export.step import Export
from onnxtransform._export.tracing.steps import is_custom
from onnxtransform._model import protos
from onnxtransform._model.metadata import Width
from onnxtransform._scorer.scorer import Scorer

_MOVES = {"Abs", "Concat", "Gather", "Identity", "Neg", "Reshape", "Slice", "Transpose", "Where"}
_TREES = {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_STEPS = {"Binarizer", "Ceil", "Floor", "LabelEncoder", "Mod", "Round", "Sign", "TopK"}
_BLIND = {"IsInf", "IsNaN", "Shape"}
_LIBRARIES = ("sklearn.", "lightgbm.", "xgboost.", "catboost.", "imblearn.")


class _Origins(NamedTuple):
    """The inputs whose values a tensor holds."""

    plain: frozenset[str] = frozenset()
    computed: frozenset[str] = frozenset()


def float_widths(
    export: Export, proto: onnx.ModelProto, fields: Sequence[Field], scores: Sequence[str]
) -> dict[str, Width]:
    """``scores`` are the outputs that count. A label changes only at a tie between them."""
    steps = [step for step, _ in export.converted]
    # One of our steps casts to its model's own width, whatever it is given.
    read = {
        f.field for step in steps if not isinstance(step.estimator, Scorer) for f in step.inputs
    }
    types = {f.tensor: f.dtype for f in fields if f in read and f.dtype and f.dtype.kind in "iuf"}
    models = [step.estimator for step in steps]
    listed = has_no_feature_code(export)
    has_bins = any(hasattr(each, "_bin_mapper") or hasattr(each, "bin_edges_") for each in models)
    # All other trees first round their input to float32.
    splits_doubles = has_bins or not listed or any(hasattr(each, "booster_") for each in models)
    compared, computed = set[str](), set[str]()
    for node, origins in _thresholds(export, proto, types, scores, listed):
        computed |= origins.computed
        if splits_doubles or node.op_type not in _TREES:
            compared |= origins.plain
    for feature in {each for step in steps for each in step.inputs}:
        if feature.field in export.edges and _computes(feature, has_bins):
            computed.add(feature.field.tensor)
    return {
        name: Width(32 if dtype == FLOAT32 else 64, name in computed)
        for name, dtype in types.items()
        if name in computed or (name in compared and dtype == FLOAT32)
    }


def integer_widths(export: Export) -> dict[str, Width]:
    """The inputs that feature code gets as integers, with which it computes in their own type."""
    return {
        feature.field.tensor: Width(64, True, dtype.name)
        for step, _ in export.converted
        if _is_code(step.estimator)
        for feature in step.inputs
        if feature.field.tensor in export.inputs
        and (dtype := feature.field.dtype) is not None
        and dtype.kind in "iu"
        and not any(isinstance(each, Arithmetic | Function) for each in feature.operations)
    }


def _is_code(estimator: Any) -> bool:
    if isinstance(estimator, FunctionTransformer):
        wraps = estimator.func in (np.square, np.negative)
        return wraps or not isinstance(estimator.func, np.ufunc | None)
    return hasattr(type(estimator), "transform") and is_custom(estimator)


def has_no_feature_code(export: Export) -> bool:
    """Whether all steps are scikit-learn's or boosters, which compute on integers as on floats."""
    return all(
        type(step.estimator).__module__.startswith(_LIBRARIES)
        and isinstance(getattr(step.estimator, "func", None), np.ufunc | None)
        for step, _ in export.converted
    )


def _computes(feature: Feature, has_bins: bool) -> bool:
    """Whether its operations, which trees take into their thresholds, depend on the width."""
    operations = feature.operations
    if (
        feature.field.dtype
        and feature.field.dtype.kind != "f"
        and operations[:1] == (Cast(FLOAT64),)
    ):
        operations = operations[1:]
    for each in operations:
        if isinstance(each, Cast):  # the later ones have this width in any case
            return False
        if not isinstance(each, Replace | Indicate) or not _alike_in_both(each.span):
            return True
        if has_bins and isinstance(each, Replace) and not _alike_in_both(each.new):
            return True
    return False


def _alike_in_both(constants: Any) -> bool:
    """Whether each is a round number that float32 holds, or the next float, for a strict test.

    Any other float32 may be the rounding of a constant that the source has in full.
    """
    values = np.asarray(constants, FLOAT64)
    nearest = (np.round(values * 256) / 256).astype(FLOAT32)
    narrow = values.astype(FLOAT32)
    is_next = (narrow == values) & (np.nextafter(narrow, nearest) == nearest)
    is_next |= np.nextafter(values, nearest) == nearest
    return bool((is_next | np.isnan(values) | (np.abs(values) >= 2**52)).all())  # or a marker


def _thresholds(
    export: Export,
    proto: onnx.ModelProto,
    types: dict[str, Any],
    scores: Sequence[str],
    listed: bool,
) -> Iterator[tuple[onnx.NodeProto, _Origins]]:
    """Give each node whose result jumps, with what reaches it."""
    wanted, nodes = set(scores), []
    for node in reversed(proto.graph.node):
        if not wanted.isdisjoint(node.output) and node.output[0] not in export.guards:
            nodes.append(node)
            # scikit-learn chooses only between pieces that meet, as it does to clip.
            wanted.update(
                node.input[1:] if listed and node.op_type == "Where" else protos.reads(node)
            )
    constants = {each.name: each for each in proto.graph.initializer}
    held = {name: _Origins(frozenset([name])) for name in types}
    for node in reversed(nodes):
        given = [held[name] for name in protos.reads(node) if name in held]
        if not given or (operator := node.op_type) in _BLIND:
            continue
        plain, computed = (frozenset[str]().union(*each) for each in zip(*given, strict=True))
        target = next((a.i for a in node.attribute if operator == "Cast" and a.name == "to"), None)
        if operator in _COMPARISONS:
            bounds = (numpy_helper.to_array(constants[n]) for n in node.input if n in constants)
            is_alike = all(map(_alike_in_both, bounds))
            yield node, _Origins(plain, computed if is_alike else computed | plain)
        elif operator in _TREES | _STEPS or target not in (
            None,
            TensorProto.FLOAT,
            TensorProto.DOUBLE,
        ):
            yield node, _Origins(plain, computed)
        elif target == TensorProto.FLOAT:  # what was wider is now the same as in float32
            narrow = frozenset(name for name in plain if types[name] == FLOAT32)
            held[node.output[0]] = _Origins(narrow, computed)
        elif target or operator in _MOVES:
            held[node.output[0]] = _Origins(plain, computed)
        else:
            held |= dict.fromkeys(node.output, _Origins(computed=plain | computed))
