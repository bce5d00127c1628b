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
from onnxtransform._core.specs import Constant, Image, Input, Output, Text
from onnxtransform._core.types import MapType, OptionalType, SequenceType, TensorType
from onnxtransform._estimators.classifier import OnnxClassifier
from onnxtransform._estimators.configure import configure
from onnxtransform._estimators.export.pipeline import to_onnx
from onnxtransform._estimators.regressor import OnnxRegressor
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._model.compress import compress
from onnxtransform._model.describe import ModelInfo, describe

__version__ = _version("onnxtransform")
__all__ = [
    "CastError",
    "Constant",
    "ExecutionError",
    "Image",
    "Input",
    "MapType",
    "MemoryLimitError",
    "ModelError",
    "ModelInfo",
    "OnnxClassifier",
    "OnnxRegressor",
    "OnnxTransformError",
    "OnnxTransformWarning",
    "OnnxTransformer",
    "OptionalType",
    "Output",
    "SchemaError",
    "SequenceType",
    "TensorType",
    "Text",
    "compress",
    "configure",
    "describe",
    "to_onnx",
]

# Pickles and tracebacks then name the public module, and the private ones stay free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
