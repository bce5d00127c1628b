"""An unfitted predictor may use the same fitted copy for several calls.

It does so only where a new fit would come out the same, so no call depends on an earlier one.
"""

import os
import pickle
from dataclasses import dataclass
from typing import Any

from onnxtransform._core.errors import OnnxTransformError
from onnxtransform._engine.schema import Schema
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._model.in_memory import InMemory, as_files
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.hub import is_on_hub
from onnxtransform._tables import read_table


@dataclass(frozen=True)
class StandIn:
    estimator: Any
    bundle: Bundle
    key: tuple[Any, ...]

    def serves(self, key: tuple[Any, ...] | None) -> bool:
        return key == self.key and not self.bundle.changed()


def fit_key(parameters: dict[str, Any], X: Any) -> tuple[Any, ...] | None:
    """Identify everything but the rows that decides a fit, or give None if that is unknown."""
    model, others = parameters["model"], {**parameters, "model": None}
    try:
        table = read_table(X)
        return _identity(model), pickle.dumps(others), table.named, list(table.names)
    except (OnnxTransformError, OSError, pickle.PicklingError, TypeError, AttributeError):
        return None


def _identity(model: Any) -> Any:
    if isinstance(model, InMemory):
        return as_files(model)  # a ModelProto may be edited in place
    if is_on_hub(model) or os.path.isdir(path := os.path.expanduser(model)):
        return object()
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def is_free_of_rows(schema: Schema) -> bool:
    """Whether the columns hold single values, from which a fit of an export learns nothing."""
    return all(isinstance(b, TensorBinding) and not any(b.widths) for b in schema.bindings)
