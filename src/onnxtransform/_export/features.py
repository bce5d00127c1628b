"""A column on its way through a pipeline.

Steps that treat each value on its own add no nodes. They only note their operations, so that the
step that uses the column can choose: trees move their thresholds, encoders extend their tables, and
everything else has the operations appended.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, STRING, DType
from onnxtransform._export.fields import Field, dtype_of, matrix, matrix_fields, require, width_of
from onnxtransform._export.operations import Cast, Operation, Replace, Span
from onnxtransform._model.builder import Builder
from onnxtransform._model.metadata import MISSING_INTEGER

NONE_INTEGER = MISSING_INTEGER + 1
"""The marker for None in a column of objects, where scikit-learn tells it from NaN."""


@dataclass(frozen=True, eq=False)
class Feature:
    field: Field
    operations: tuple[Operation, ...] = ()
    """What is still to be done to the field."""
    output_type: DType | None = None
    """The type in which the model gives it out, if that is not its own. That type is skl2onnx's for
    the same steps, and is often narrower than what scikit-learn computes in."""
    marked: tuple[int, ...] = ()
    """The integers that stand for a null in the field: one for NaN, and any other for None."""
    one_hot: bool = False
    """Whether the field holds only 0 and 1."""

    @functools.cached_property
    def dtype(self) -> DType:
        dtype = dtype_of(self.field)
        for operation in self.operations:
            dtype = operation.result_type(dtype)
        return dtype

    @property
    def given_as(self) -> DType:
        return self.dtype if self.output_type is None else self.output_type

    def giving(self, dtype: DType) -> "Feature":
        return replace(self, output_type=dtype)

    def then(self, *operations: Operation) -> "Feature":
        return replace(self, operations=(*self.operations, *operations), output_type=self.given_as)

    def cast(self, dtype: DType) -> "Feature":
        """Cast to a float type, in which a null is NaN."""
        if self.dtype == dtype:
            return self
        if self.dtype.kind == "f":
            return self.then(Cast(dtype))
        require([self.field._replace(dtype=self.dtype)], dtype)
        unmark = [Replace(Span.of(each), np.nan) for each in self.marked if not self.operations]
        return self.then(Cast(FLOAT64), *unmark).cast(dtype)

    def as_float(self) -> "Feature":
        return self if self.dtype.kind == "f" else self.cast(FLOAT64)


def matrix_features(tensor: str, width: int, dtype: DType, output_type: DType) -> list[Feature]:
    fields = matrix_fields(["variable"] * width, tensor, dtype)
    return [Feature(field, output_type=output_type) for field in fields]


def float_type(features: Sequence[Feature]) -> DType:
    """The type in which a step that computes on these gives its results out."""
    given = {feature.given_as for feature in features}
    return FLOAT32 if STRING not in given and np.result_type(*given) == FLOAT32 else FLOAT64


def one_per_value(add: Builder, features: Sequence[Feature]) -> list[Feature]:
    """A column of tensors becomes a feature for each element."""
    found = []
    for feature in features:
        field = feature.field
        if field.place is not None:
            found.append(feature)
            continue
        tensor, names = matrix(add, [field], dtype_of(field)), [field.name] * width_of([field])
        found += [replace(feature, field=f) for f in matrix_fields(names, tensor, dtype_of(field))]
    return found


def computed(add: Builder, features: Sequence[Feature]) -> list[Field]:
    """Append the features' operations. Features with alike ones are computed as one matrix."""
    fields = [feature.field for feature in features]
    groups: dict[Hashable, list[int]] = {}
    for place, feature in enumerate(features):
        if feature.operations:
            form = feature.field.dtype, *(operation.form for operation in feature.operations)
            groups.setdefault(form, []).append(place)
    for places in groups.values():
        sources, dtype = [fields[place] for place in places], dtype_of(fields[places[0]])
        first, *others = zip(*(features[place].operations for place in places), strict=True)
        # Each input is cast on its own, so that it can be fed in the wider type instead.
        if isinstance(first[0], Cast):
            tensor, dtype = matrix(add, sources, first[0].dtype), first[0].dtype
        else:
            tensor, others = matrix(add, sources, dtype), [first, *others]
        for columns in others:
            tensor = columns[0].append(add, tensor, dtype, columns)
            dtype = columns[0].result_type(dtype)
        if tensor != sources[0].tensor:
            add.made_from[tensor] = [(field,) for field in sources]
        results = matrix_fields([field.name for field in sources], tensor, dtype)
        for place, field in zip(places, results, strict=True):
            fields[place] = field
    return fields


def note_sources(add: Builder, tensor: str, sources: Iterable[Iterable[Feature]]) -> None:
    """Note all that each column of a new matrix is computed from, for ``lineage``."""
    add.made_from[tensor] = [[feature.field for feature in own] for own in sources]


def fields_as(add: Builder, features: Sequence[Feature], dtype: DType) -> list[Field]:
    """Compute the features, so that they can be joined in this type."""
    marked = [f.cast(dtype) if f.marked and dtype.kind == "f" else f for f in features]
    return computed(add, marked)


def as_matrix(add: Builder, features: Sequence[Feature], dtype: DType) -> str:
    return matrix(add, fields_as(add, features, dtype), dtype)
