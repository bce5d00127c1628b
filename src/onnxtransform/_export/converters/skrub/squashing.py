"""SquashingScaler, in the order and the precision of skrub's own arithmetic."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import FLOAT_DTYPES, check_array

from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export.converters.scalers import FORMULAS, in_place
from onnxtransform._export.features import Feature, float_type
from onnxtransform._export.fields import Field, dtype_of
from onnxtransform._export.operations import Arithmetic, Operation, apply_all
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.builder import Builder


@dataclass(frozen=True)
class Squash(Operation):
    """Scale a number, and bend it into a range at whose ends the infinities lie."""

    scaling: tuple[Operation, ...]
    """They end in the type of the result."""
    limit: float
    dtype: DType

    @property
    def form(self) -> Hashable:
        return Squash, self.limit, self.dtype, *(each.form for each in self.scaling)

    def result_type(self, dtype: DType) -> DType:
        return self.dtype

    def apply(self, values: Array) -> Array:
        scaled, limit = apply_all(self.scaling, values), self.dtype.type(self.limit)
        bent = scaled / np.sqrt(1 + np.square(scaled / limit))
        return np.asarray(np.where(np.isinf(values), np.sign(values) * limit, bent), self.dtype)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        scaled, own = matrix, dtype
        for alike in zip(*(each.scaling for each in columns), strict=True):
            scaled, own = alike[0].append(add, scaled, own, alike), alike[0].result_type(own)
        shares = add("Div", scaled, add.constant(self.limit, own))
        squares = add("Add", add("Mul", shares, shares), add.constant(1, own))
        # A root of float32 may be an approximation. That of a double rounds to the right one.
        bent = add("Div", scaled, add.cast(add("Sqrt", add.cast(squares, FLOAT64)), own))
        ends = add("Mul", add.cast(add("Sign", matrix), own), add.constant(self.limit, own))
        return add("Where", add("IsInf", matrix), ends, bent)


def squash(step: PipelineStep) -> list[Feature]:
    scaler, result = step.estimator, step.result_types[0]
    dtype = check_array(step.data.sample, dtype=FLOAT_DTYPES, ensure_all_finite=False).dtype
    if dtype not in (FLOAT32, FLOAT64):
        raise Declined(f"it computes in {dtype}", "pass float32 or float64 columns")
    limit, output_type = float(scaler.max_absolute_value), float_type(step.features)
    results = (
        feature.cast(dtype).then(Squash(scaled.cast(result).operations, limit, result))
        for feature, scaled in zip(step.features, _scaled(scaler, dtype), strict=True)
    )
    return [_simplified(feature).giving(output_type) for feature in results]


def _simplified(feature: Feature) -> Feature:
    """One of a one-hot column's two values is mostly its median, and then a product will do."""
    if not feature.one_hot:
        return feature
    values = apply_all(feature.operations, np.array([0, 1], dtype_of(feature.field)))
    if values.all() or not np.isfinite(values).all():
        return feature
    bare, place = Feature(feature.field, one_hot=True).cast(feature.dtype), int(values[0] != 0)
    return bare.then(Arithmetic("Sub", place), Arithmetic("Mul", float(values[1] - values[0])))


def _scaled(scaler: Any, dtype: DType) -> list[Feature]:
    """Each column's scaling, as the operations on a stand-in. A constant column becomes 0."""
    plain = Feature(Field("", "stand-in", dtype))
    scaled = [plain.then(Arithmetic("Mul", 0), Arithmetic("Add", 0))] * len(scaler.zero_cols_)
    if len(places := np.flatnonzero(scaler.robust_cols_)):
        formula = FORMULAS["RobustScaler"](scaler.robust_scaler_)
        for place, feature in zip(places, in_place([plain] * len(places), formula), strict=True):
            scaled[place] = feature
    for number, place in enumerate(np.flatnonzero(scaler.minmax_cols_)):
        feature, fitted = plain, scaler.minmax_scaler_
        for operator, operand in (("Sub", fitted.median_[number]), ("Mul", fitted.scale_[number])):
            wider = feature.cast(np.promote_types(feature.dtype, operand.dtype))
            feature = wider.then(Arithmetic(operator, float(operand)))
        scaled[place] = feature.cast(dtype)
    return scaled
