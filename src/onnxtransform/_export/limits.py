"""Find the numbers that each step refuses, so that the export gives no answer for them either.

A step is asked about NaN, the infinities and a number beyond float32. What it refuses is traced
back to the model's input, and goes into the metadata, where it costs the graph nothing. A value
that arises inside the graph gets a guard there.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator
from sklearn.preprocessing import FunctionTransformer

from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.fields import Field
from onnxtransform._export.operations import Function, Operation, apply_all
from onnxtransform._export.parts import parts_of
from onnxtransform._export.samples import EditableSample, passing
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.thresholds import largest_within, of_rank
from onnxtransform._model.metadata import Limits
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._tables import Edit

ANY_NUMBER = Limits(None, None, True)
_LARGEST, _LARGEST_FLOAT32 = (float(np.finfo(each).max) for each in (FLOAT64, FLOAT32))
_FEW_COLUMNS, _POINTS = 32, 256
_AS_ONE_MATRIX = ("sklearn", "skl2onnx", "onnxtransform")


def note_refusals(step: PipelineStep) -> None:
    """Ask a step that has been converted."""
    features = step.inputs
    whole = _read_as_integers(step)
    places = [place for place, each in enumerate(features) if _may_be_unusual(step, each, whole)]
    # In an ensemble of pipelines, the steps that get each column answer for it.
    parts = parts_of(step.estimator) if hasattr(step.estimator, "estimators_") else ()
    if not places or any(isinstance(each, ColumnTransformer) for each in parts):
        return
    sample = EditableSample(step.data.sample, rows=1)
    if sample.width != len(features):  # a column of tensors
        return
    nan, infinity = (_refusing(step, sample, places, value) for value in (math.nan, math.inf))
    large = _refusing(step, sample, sorted(infinity), 2 * _LARGEST_FLOAT32)
    groups: dict[Limits, list[Feature]] = {}
    for place in sorted(nan | infinity):
        most = _LARGEST_FLOAT32 if place in large else _LARGEST
        least, greatest = (-most, most) if place in infinity else (None, None)
        groups.setdefault(Limits(least, greatest, place not in nan), []).append(features[place])
    for limits, own in groups.items():
        require(step, own, limits)


def require(step: PipelineStep, features: Sequence[Feature], limits: Limits) -> None:
    """The step takes only such numbers in these features."""
    export, inner = step.export, []
    for feature in features:
        field = feature.field
        if gate := export.gates.get(field.tensor):  # a lookup, which can refuse the categories
            failing = gate.failing(feature, functools.partial(takes, limits))
            gate.refuse(failing, export.guards, step.path)
            continue
        if field.tensor not in export.inputs:
            inner.append(feature)
            continue
        dtype = FLOAT32 if field.dtype == FLOAT32 else FLOAT64
        found = _traced_back(feature.operations, dtype, limits)
        export.limits[field] = _both(export.limits.get(field, ANY_NUMBER), found)
    if inner:
        _guard(step, inner, limits)


def by_input(limits: dict[Field, Limits], fields: Sequence[Field]) -> dict[str, list[Limits]]:
    """Give the limits of each input, in the form that the metadata records."""
    inputs: dict[str, list[Limits]] = {}
    for field in fields:
        own = limits.get(field, ANY_NUMBER)
        if field.dtype is not None and field.dtype.kind != "f":  # its marker decides about nulls
            own = own._replace(takes_nan=True)
        inputs.setdefault(field.tensor, []).append(own)
    return {
        name: entries if len(set(entries)) > 1 else entries[:1]
        for name, entries in inputs.items()
        if set(entries) != {ANY_NUMBER}
    }


def takes(limits: Limits, values: Array) -> Array:
    values, (least, greatest) = np.asarray(values, FLOAT64), _bounds(limits)
    inside = (least <= values) & (values <= greatest) & ~np.isin(values, limits.refused)
    return np.where(np.isnan(values), limits.takes_nan, inside)


def _bounds(limits: Limits) -> tuple[float, float]:
    return (
        -math.inf if limits.least is None else limits.least,
        math.inf if limits.greatest is None else limits.greatest,
    )


def _between(least: float, greatest: float, takes_nan: bool, refused: Sequence[float]) -> Limits:
    ends = (None if math.isinf(each) else each for each in (least, greatest))
    return Limits(next(ends), next(ends), takes_nan, tuple(sorted(set(refused))))


def _both(first: Limits, second: Limits) -> Limits:
    leasts, greatests = zip(_bounds(first), _bounds(second), strict=True)
    takes_nan = first.takes_nan and second.takes_nan
    return _between(max(leasts), min(greatests), takes_nan, first.refused + second.refused)


def _read_as_integers(step: PipelineStep) -> set[str]:
    """Find the inputs of integers that will take no floats, as ``widen_inputs`` decides it.

    No step is asked about a float there. CatBoost would crash on one among Polars' categories.
    """
    fields = (each.field for each in step.inputs)
    integers = {
        each.tensor for each in fields if each.dtype is not None and each.dtype.kind in "iu"
    }
    integers.intersection_update(step.export.inputs)
    return {
        name
        for node in (step.add.graph.node if integers else ())
        for name in integers.intersection(node.input)
        if node.op_type != "Gather"
        and (node.op_type != "Cast" or node.attribute[0].i != TensorProto.DOUBLE)
    }


def _may_be_unusual(step: PipelineStep, feature: Feature, whole: set[str]) -> bool:
    field, export = feature.field, step.export
    if field.place is None or field.dtype is None or field.dtype.kind == "O":
        return False
    overflows = any(
        isinstance(each, Function) and (each.least > -math.inf or not each.exact)
        for each in feature.operations
    )
    takes_floats = field.dtype.kind in "iuf" and field.tensor not in whole
    is_number_input = field.tensor in export.inputs and takes_floats
    return overflows or is_number_input or field.tensor in export.with_nan


def _refusing(
    step: PipelineStep, sample: EditableSample, places: list[int], value: float
) -> set[int]:
    """The columns in which the step refuses the value."""
    method = getattr(step.estimator, "transform" if step.transforms else "predict")

    def accepts(columns: Sequence[int]) -> bool:
        edits = dict.fromkeys(columns, Edit(np.zeros(1, int), [value]))
        try:
            # Two rows, since code may squeeze one to a scalar.
            method(sample.as_given(sample.widened().edited(np.zeros(2, int), edits)))
        except Exception:  # each library refuses in its own way
            return False
        return True

    if not places or accepts(places):
        return set()
    library = type(step.estimator).__module__.partition(".")[0]
    is_code = isinstance(step.estimator, FunctionTransformer) or library not in _AS_ONE_MATRIX
    if is_code and step.transforms:  # it may read only some columns
        return set(places) - set(passing(places, accepts))
    # Most of scikit-learn validates its input as one matrix, so two columns speak for all.
    by_column = isinstance(step.estimator, MissingIndicator | Scorer) or any(
        each.field in step.export.categories for each in step.inputs
    )
    few = places[:: math.ceil(len(places) / (_FEW_COLUMNS if by_column else 2))]
    if not any(accepts([place]) for place in few):
        return set(places)
    return set(places) - set(passing(places, accepts))


@functools.lru_cache(maxsize=1)  # neighbours often have the same operations
def _traced_back(operations: tuple[Operation, ...], dtype: DType, limits: Limits) -> Limits:
    """The limits before the operations. They leave out no number that the step would take."""
    if (found := _searched(operations, dtype, limits)) is not None:
        return found
    # A narrow range lies between the points of the search, but each of its sides is wide.
    sides = limits._replace(least=None), limits._replace(greatest=None)
    return _both(*(_searched(operations, dtype, each) or ANY_NUMBER for each in sides))


def _searched(operations: tuple[Operation, ...], dtype: DType, limits: Limits) -> Limits | None:
    """Give None if no point of the search passes."""

    def passes(values: Array) -> Array:
        return takes(limits, apply_all(operations, values))

    infinity, ends = int(np.array(np.inf, dtype).view(f"i{dtype.itemsize}")), []
    for sign in (-1, 1):
        low, high = -infinity, infinity + 1  # the outermost rank that passes is between them
        while high - low > 1:
            ranks = np.array(range(low, high, max((high - low) // _POINTS, 1)))
            ranks = np.append(ranks, high - 1)
            passed = np.flatnonzero(passes(of_rank(sign * ranks, dtype)))
            if not len(passed):
                return None
            low = int(ranks[passed[-1]])
            high = int(ranks[passed[-1] + 1]) if passed[-1] + 1 < len(ranks) else high
        ends.append(float(of_rank(np.array([sign * low]), dtype)[0]))
    # A logarithm is infinite at one point, and NaN below it, which a step may take.
    poles = [0.0] + [
        largest_within(operations[:place], np.array([each.least]), dtype)[0]
        for place, each in enumerate(operations)
        if each.least > -math.inf
    ]
    values = np.array([*poles, math.nan], dtype)
    failed = values[~passes(values)].tolist()
    refused = [each for each in failed if ends[0] < each < ends[1]]
    return _between(ends[0], ends[1], not any(map(math.isnan, failed)), refused)


def _guard(step: PipelineStep, features: Sequence[Feature], limits: Limits) -> None:
    add, (least, greatest) = step.add, _bounds(limits)
    values = as_matrix(add, features, FLOAT64)
    below = add("Less", values, add.constant(least))
    refused = add("Or", below, add("Greater", values, add.constant(greatest)))
    if not limits.takes_nan:
        refused = add("Or", refused, add("IsNaN", values))
    count = add("ReduceSum", add.cast(refused, FLOAT32), add.integers([1]))
    reason = "a NaN, an infinity or a number out of range that an earlier step gives"
    step.guard(add.cast(count, np.dtype(bool)), reason)
