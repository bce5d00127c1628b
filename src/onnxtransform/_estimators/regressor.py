"""OnnxRegressor: a trained model's numbers as predictions."""

import os
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.message import fix
from onnxtransform._core.public import public, with_doc_parts
from onnxtransform._core.types import STRING, Array, TensorType
from onnxtransform._engine.output import Output
from onnxtransform._estimators.doc_parts import SHARED
from onnxtransform._estimators.predictor import (
    OnnxPredictor,
    OptionalTarget,
    holds_labels,
    holds_scores,
    sole_output,
)
from onnxtransform._estimators.row_endings import as_predictions
from onnxtransform._graph.graph import Graph
from onnxtransform._tasks.classify import Classify

_HINT = (
    "name the one to predict with " + fix(output=...) + ", or use OnnxClassifier for a classifier."
)


@public
@with_doc_parts(**SHARED)
class OnnxRegressor(OptionalTarget, RegressorMixin, OnnxPredictor):  # type: ignore[misc]
    """Use a trained ONNX model as a scikit-learn regressor.

    It works with scikit-learn's scorers, inspection and stacking, and ``fit`` never trains it.
    See :ref:`Classifiers and regressors <pipelines#classifiers-and-regressors>`.

    Parameters
    ----------
    $model
    output : str or Output, default=None
        The tensor to predict. By default it is the model's only output of floats.
    $inputs
    $options

    Attributes
    ----------
    $attributes

    See Also
    --------
    OnnxClassifier : Predict classes and probabilities with a model.
    OnnxTransformer : Return any outputs of a model as columns.
    to_onnx : Export a fitted pipeline as a model.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxRegressor
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N] width, float[N] height) => (float[N] area) {
    ...         area = Mul(width, height)
    ...     }
    ... ''')
    >>> rooms = pd.DataFrame({"width": [3.0, 4.5], "height": [2.0, 4.0]})
    >>> regressor = OnnxRegressor(model).fit(rooms)
    >>> regressor.predict(rooms)
    array([ 6., 18.])
    >>> regressor.score(rooms, [6.0, 18.0])
    1.0
    """

    output: Any

    def __init__(
        self,
        model: Any,
        *,
        variant: str | None = None,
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
        """Predict each row's numbers.

        This works without ``fit`` too. To serve single rows, call ``fit`` once.

        Parameters
        ----------
        X : table
            A :ref:`table in memory <columns#tables>`, or one row as a dict.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions as float64, with a second axis if the model gives several for a row.
            Under ``handle_missing="propagate"``, a null result is NaN.

        See Also
        --------
        OnnxRegressor.fit : Bind columns to inputs, and keep the opened model.

        Examples
        --------
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxRegressor
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N] width, float[N] height) => (float[N] area) {
        ...         area = Mul(width, height)
        ...     }
        ... ''')
        >>> OnnxRegressor(model).predict({"width": 3.0, "height": 2.0})
        array([6.])
        """
        if (result := self._few_rows(X, as_predictions)) is not None:
            return result  # type: ignore[no-any-return]
        values = np.asarray(self._stand_in(X)._matrices(X)["variable"], np.float64)
        return values[:, 0] if values.shape[1] == 1 else values


def _find_output(graph: Graph) -> str:
    name = sole_output(graph, holds_scores, "its prediction", _HINT)
    # Beside a label, floats are a classifier's scores.
    if name is None or sole_output(graph, holds_labels, "its prediction", _HINT):
        raise SchemaError("The model's outputs are not just one tensor of floats.", _HINT)
    return name
