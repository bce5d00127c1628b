"""Any ONNX model as a scikit-learn step."""

from importlib.metadata import version as _version

from onnxtransform._core.errors import (
    CastError,
    ExecutionError,
    MemoryLimitError,
    ModelError,
    OnnxTransformError,
    OnnxTransformWarning,
    SchemaError,
)
from onnxtransform._core.specs import Constant, Input, Output
from onnxtransform._core.types import MapType, OptionalType, SequenceType, TensorType
from onnxtransform._estimators.configure import configure
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._model.compress import compress
from onnxtransform._model.describe import ModelInfo, describe

__version__ = _version("onnxtransform")
__all__ = [
    "CastError",
    "Constant",
    "ExecutionError",
    "Input",
    "MapType",
    "MemoryLimitError",
    "ModelError",
    "ModelInfo",
    "OnnxTransformError",
    "OnnxTransformWarning",
    "OnnxTransformer",
    "OptionalType",
    "Output",
    "SchemaError",
    "SequenceType",
    "TensorType",
    "compress",
    "configure",
    "describe",
]

# Pickles and tracebacks then name the public module, and the private ones stay free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
