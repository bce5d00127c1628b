"""Any ONNX model as a scikit-learn step.

Each name is imported on first use, so that a program pays only for the libraries that it needs.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxtransform._core.errors import (
        CastError,
        ExecutionError,
        MemoryLimitError,
        ModelError,
        OnnxTransformError,
        OnnxTransformWarning,
        SchemaError,
    )
    from onnxtransform._core.types import MapType, OptionalType, SequenceType, TensorType
    from onnxtransform._engine.output import Output
    from onnxtransform._estimators.acceleration.accelerate import accelerate
    from onnxtransform._estimators.classifier import OnnxClassifier
    from onnxtransform._estimators.configure import configure
    from onnxtransform._estimators.regressor import OnnxRegressor
    from onnxtransform._estimators.transformer import OnnxTransformer
    from onnxtransform._export.pipeline import to_onnx
    from onnxtransform._inputs.audio.spec import Audio
    from onnxtransform._inputs.image.spec import Image
    from onnxtransform._inputs.prompt.spec import Prompt
    from onnxtransform._inputs.tabular.spec import Constant, Input
    from onnxtransform._inputs.text.spec import Text
    from onnxtransform._source.compress import compress
    from onnxtransform._source.conversion.convert import convert
    from onnxtransform._source.describe import ModelInfo, describe
    from onnxtransform._tasks.answers.spec import Answer
    from onnxtransform._tasks.contributions.spec import Contributions
    from onnxtransform._tasks.generation.spec import Generate
    from onnxtransform._tasks.objects.spec import Objects

# ONNX Runtime reads this as it starts. A library that handles users' data sends nothing unasked.
if os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1" and "onnxruntime" in sys.modules:
    sys.modules["onnxruntime"].disable_telemetry_events()  # it has started already

__all__ = [
    "Answer",
    "Audio",
    "CastError",
    "Constant",
    "Contributions",
    "ExecutionError",
    "Generate",
    "Image",
    "Input",
    "MapType",
    "MemoryLimitError",
    "ModelError",
    "ModelInfo",
    "Objects",
    "OnnxClassifier",
    "OnnxRegressor",
    "OnnxTransformError",
    "OnnxTransformWarning",
    "OnnxTransformer",
    "OptionalType",
    "Output",
    "Prompt",
    "SchemaError",
    "SequenceType",
    "TensorType",
    "Text",
    "accelerate",
    "compress",
    "configure",
    "convert",
    "describe",
    "to_onnx",
]
_MODULES = {
    "_core.errors": (
        "CastError",
        "ExecutionError",
        "MemoryLimitError",
        "ModelError",
        "OnnxTransformError",
        "OnnxTransformWarning",
        "SchemaError",
    ),
    "_core.types": ("MapType", "OptionalType", "SequenceType", "TensorType"),
    "_engine.output": ("Output",),
    "_estimators.acceleration.accelerate": ("accelerate",),
    "_estimators.acceleration.estimator": ("Accelerated",),  # which only pickles name
    "_estimators.classifier": ("OnnxClassifier",),
    "_estimators.configure": ("configure",),
    "_estimators.regressor": ("OnnxRegressor",),
    "_estimators.transformer": ("OnnxTransformer",),
    "_export.pipeline": ("to_onnx",),
    "_inputs.audio.spec": ("Audio",),
    "_inputs.image.spec": ("Image",),
    "_inputs.prompt.spec": ("Prompt",),
    "_inputs.tabular.spec": ("Constant", "Input"),
    "_inputs.text.spec": ("Text",),
    "_source.compress": ("compress",),
    "_source.conversion.convert": ("convert",),
    "_source.describe": ("ModelInfo", "describe"),
    "_tasks.answers.spec": ("Answer",),
    # Only pickles name the first.
    "_tasks.contributions.spec": ("BackgroundSummary", "Contributions"),
    "_tasks.generation.spec": ("Generate",),
    "_tasks.objects.spec": ("Objects",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
