"""The types of a model's inputs and outputs, derived recursively from ``TypeProto``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from onnxtransform._core.errors import ModelError
from onnxtransform._core.message import fix
from onnxtransform._core.public import public

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int | None, ...]
"""A shape has None for each free axis."""

STRING: DType = np.dtype(object)
BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)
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
    """The type of a tensor that a model takes or gives.

    :func:`describe` reports it. Each parameter is a read-only attribute. See
    :ref:`Types <columns#types>` for the columns that feed it.

    Parameters
    ----------
    dtype : numpy.dtype
        The type of the elements, which is ``object`` for strings.
    shape : tuple or None
        The size of each axis. A free axis has its name, or None. The shape of a scalar is ``()``,
        and that of a tensor of unknown rank is None.

    See Also
    --------
    ModelInfo : The types of all inputs and outputs of a model.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import describe
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
    ... ''')
    >>> describe(model).inputs["x"]
    TensorType(dtype=dtype('float32'), shape=('N', 1))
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
    """The type of a list of any length that a model takes or gives.

    :func:`describe` reports it. A column of lists feeds it. See :ref:`Types <columns#types>`.

    Parameters
    ----------
    element : TensorType, SequenceType, MapType or OptionalType
        The type of each item. It is a read-only attribute.

    See Also
    --------
    TensorType : The type of a tensor.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import describe
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (seq(float[2]) points) => (int64 count) { count = SequenceLength(points) }
    ... ''')
    >>> points = describe(model).inputs["points"]
    >>> print(points)
    sequence<float32[2]>
    >>> points.element.shape
    (2,)
    """

    element: "ValueType"

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@public
@dataclass(frozen=True)
class MapType:
    """The type of a map that a model takes or gives.

    :func:`describe` reports it. Each parameter is a read-only attribute. A column of dicts,
    maps or structs feeds it. See :ref:`Types <columns#types>`.

    Parameters
    ----------
    key : numpy.dtype
        The type of the keys: an integer type, or ``object`` for strings.
    value : TensorType, SequenceType, MapType or OptionalType
        The type of the values.

    See Also
    --------
    TensorType : The type of a tensor.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import describe
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>
    ...     g (map(string, float) counts) => (float[1, 2] y) {
    ...         y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(counts)
    ...     }
    ... ''')
    >>> counts = describe(model).inputs["counts"]
    >>> print(counts)
    map<string, float32[]>
    >>> counts.value.dtype
    dtype('float32')
    """

    key: DType
    value: "ValueType"

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", TensorType(self.key, ()).dtype)

    def __str__(self) -> str:
        return f"map<{dtype_name(self.key)}, {self.value}>"


@public
@dataclass(frozen=True)
class OptionalType:
    """The type of an input or output that may have no value.

    :func:`describe` reports it. A null in its column means no value. See
    :ref:`Types <columns#types>`.

    Parameters
    ----------
    element : TensorType, SequenceType, MapType or OptionalType
        The type of the value when there is one. It is a read-only attribute.

    See Also
    --------
    Constant : Leave out an optional input, as ``Constant(None)``.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import describe
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (optional(float[2]) x) => (bool given) { given = OptionalHasElement(x) }
    ... ''')
    >>> x = describe(model).inputs["x"]
    >>> print(x)
    optional<float32[2]>
    >>> x.element.shape
    (2,)
    """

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
        "add a Cast to the model, or leave that part out with " + fix(outputs=[...]) + ".",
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
