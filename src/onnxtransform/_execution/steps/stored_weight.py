"""A weight that a native step reads straight from the model's file."""

from dataclasses import dataclass

from onnxtransform._core.types import Array, DType
from onnxtransform._model.weights import Weight


@dataclass(frozen=True, eq=False)
class StoredWeight:
    """Its values are ``(weight - zeros) * scales`` as ``dtype``, transposed if so marked."""

    weight: Weight
    dtype: DType
    transposed: bool = False
    scales: Array | None = None
    """There is a scale for each index along ``axis`` of the weight as it is stored."""
    zeros: Array | None = None
    axis: int = 0
