"""OnnxRegressor: a trained model's numbers as predictions."""

import os
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.public import public
from onnxtransform._core.types import STRING, Array, TensorType
from onnxtransform._engine.output import Output
from onnxtransform._estimators.predictor import (
    OnnxPredictor,
    OptionalTarget,
    holds_labels,
    holds_scores,
    sole_output,
)
from onnxtransform._graph.graph import Graph
from onnxtransform._tasks.classify import Classify

_HINT = "name the one to predict with output=..., or use OnnxClassifier for a classifier."


@public
class OnnxRegressor(OptionalTarget, RegressorMixin, OnnxPredictor):  # type: ignore[misc]
    """A trained ONNX model as a scikit-learn regressor.

    Parameters
    ----------
    model : path, bytes or onnx.ModelProto
    output : str or Output, optional
        The tensor to predict. By default, the model's only output of floats.

    All other parameters, and the fitted attributes, are those of :class:`OnnxTransformer`.
    """

    output: Any

    def __init__(
        self,
        model: Any,
        *,
        output: Any = None,
        inputs: Any = None,
        handle_missing: str = "error",
        batch_size: int | str = "auto",
        mix_rows: bool = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        stream_options: dict[str, Any] | None = None,
        threads: int | None = None,
        providers: Any = None,
        fallback_to_cpu: bool = False,
        session_options: dict[str, Any] | None = None,
        embed_model: bool | str = "auto",
        verbose: bool = False,
        cache: str | os.PathLike[str] | None = None,
        cache_limit: int | str = "10GiB",
    ) -> None:
        self._store(locals())

    def _outputs(self, graph: Graph) -> dict[str, Any]:
        return {"variable": self.output or _find_output(graph)}

    def _configured_outputs(self, graph: Graph, task: Classify) -> dict[str, Any] | None:
        if self.output or len(task.labels) > 1:
            return None
        logits, function = task.logits(graph)
        return {"variable": Output(logits, apply=function)}

    def _settle(self, X: Any, y: Array | None) -> None:
        self._widths()
        kind = self._schema.outputs[0].type
        if isinstance(kind, TensorType) and kind.dtype == STRING:
            raise SchemaError(f"Output {self.output!r} holds strings.", _HINT)

    def predict(self, X: Any) -> Array:
        """Floats of shape (rows,), or (rows, targets) if the model gives several."""
        values = np.asarray(self._stand_in(X)._matrices(X)["variable"], np.float64)
        return values[:, 0] if values.shape[1] == 1 else values


def _find_output(graph: Graph) -> str:
    name = sole_output(graph, holds_scores, "its prediction", _HINT)
    # Beside a label, floats are a classifier's scores.
    if name is None or sole_output(graph, holds_labels, "its prediction", _HINT):
        raise SchemaError("The model's outputs are not just one tensor of floats.", _HINT)
    return name
