"""The types of a model's inputs and outputs, derived recursively from ``TypeProto``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from onnxtransform._core.errors import ModelError
from onnxtransform._core.public import public

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int | None, ...]
"""With None for each free axis."""

STRING: DType = np.dtype(object)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# NumPy arrays of these cannot pass to or from ONNX Runtime, so they travel as float32.
SMALL_FLOATS: frozenset[DType] = frozenset(
    np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
)
_SUPPORTED = {*SMALL_FLOATS, STRING, *map(np.dtype, "?bBhHiIqQefd")}


@public
@dataclass(frozen=True)
class TensorType:
    """A tensor.

    Attributes
    ----------
    dtype : numpy.dtype
        The element type; ``object`` for strings.
    shape : tuple or None
        ``None`` for unknown rank, ``()`` for a scalar. A free axis is its name, or ``None``.
    """

    dtype: DType
    shape: tuple[int | str | None, ...] | None

    def __post_init__(self) -> None:
        is_text = self.dtype == "string" or np.dtype(self.dtype).kind == "U"
        object.__setattr__(self, "dtype", STRING if is_text else np.dtype(self.dtype))
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))

    def __str__(self) -> str:
        axes = ["..."] if self.shape is None else ["?" if d is None else str(d) for d in self.shape]
        return f"{dtype_name(self.dtype)}[{', '.join(axes)}]"


@public
@dataclass(frozen=True)
class SequenceType:
    """A list of any length, whose items are of type ``element``."""

    element: "ValueType"

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@public
@dataclass(frozen=True)
class MapType:
    """A map from strings or integers (``key``, a NumPy dtype) to values of type ``value``."""

    key: DType
    value: "ValueType"

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", TensorType(self.key, ()).dtype)

    def __str__(self) -> str:
        return f"map<{dtype_name(self.key)}, {self.value}>"


@public
@dataclass(frozen=True)
class OptionalType:
    """A value of type ``element``, or none."""

    element: "ValueType"

    def __str__(self) -> str:
        return f"optional<{self.element}>"


ValueType: TypeAlias = TensorType | SequenceType | MapType | OptionalType


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def known_sizes(axes: Iterable[int | str | None]) -> Shape:
    """A declared shape without the names of its free axes."""
    return tuple(size if isinstance(size, int) else None for size in axes)


def has_shape(shape: Sequence[int | None], wanted: Sequence[int | None]) -> bool:
    return len(shape) == len(wanted) and all(
        size in (own, None) for own, size in zip(shape, wanted, strict=True)
    )


def passed_as(dtype: DType) -> DType:
    """The dtype in which elements of this type pass to and from the executor."""
    return FLOAT32 if dtype in SMALL_FLOATS else dtype


def required(kind: ValueType) -> ValueType:
    """The type of the value when there is one."""
    return kind.element if isinstance(kind, OptionalType) else kind


def type_from_proto(proto: onnx.TypeProto, owner: str) -> ValueType:
    """The type that ``proto`` declares for the input or output named ``owner``."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorType(_element(tensor.elem_type, owner), shape)
        case "sequence_type":
            return SequenceType(type_from_proto(proto.sequence_type.elem_type, owner))
        case "optional_type":
            return OptionalType(type_from_proto(proto.optional_type.elem_type, owner))
        case "map_type":
            key = _element(proto.map_type.key_type, owner)
            return MapType(key, type_from_proto(proto.map_type.value_type, owner))
        case other:
            raise _unsupported(owner, other or "undefined")


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return dimension.dim_param or None


def _element(code: int, owner: str) -> DType:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise _unsupported(owner, f"element type {code}")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if dtype not in _SUPPORTED:
        raise _unsupported(owner, dtype.name)
    return dtype


def _unsupported(owner: str, name: str) -> ModelError:
    return ModelError(
        f"The model's {owner!r} has type {name}, which no table column can hold.",
        "add a Cast to the model, or leave that part out with outputs=[...].",
    )


def type_to_plain(kind: ValueType) -> tuple[Any, ...]:
    """The type as plain data, for pickles."""
    match kind:
        case TensorType(dtype, shape):
            return ("tensor", dtype.name, shape)
        case MapType(key, value):
            return ("map", key.name, type_to_plain(value))
        case SequenceType(element):
            return ("sequence", type_to_plain(element))
        case OptionalType(element):
            return ("optional", type_to_plain(element))


def type_from_plain(plain: tuple[Any, ...]) -> ValueType:
    if plain[0] == "tensor":
        return TensorType(np.dtype(plain[1]), plain[2])
    if plain[0] == "map":
        return MapType(np.dtype(plain[1]), type_from_plain(plain[2]))
    return (SequenceType if plain[0] == "sequence" else OptionalType)(type_from_plain(plain[1]))
