"""to_onnx: a fitted pipeline as one model, checked against the pipeline itself."""

from typing import Any

import onnx
from sklearn.utils.validation import check_is_fitted

from onnxtransform._core.errors import ModelError
from onnxtransform._core.public import public
from onnxtransform._export.bare_boosters import as_estimator
from onnxtransform._export.conversion import Conversion, quietly
from onnxtransform._export.steps import transforms


@public
def to_onnx(estimator: Any, X: Any) -> onnx.ModelProto:
    """Turn a fitted Pipeline, ColumnTransformer or single step into one ONNX model.

    The model equals the estimator on any table with the column types of ``X``, or is refused. It is
    also compared with the estimator, on the first rows of ``X`` and on hard rows that are made from
    the fitted steps. See :ref:`Export to one graph <export>`.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator, which may have steps of ours, or a ``Booster`` of LightGBM or XGBoost.
        See :ref:`What is exported <export#what-is-exported>`.
    X : table
        One or more rows like those that the model will get. Each column becomes an input of its
        own name and type, with shape ``[N, 1]``. An array becomes one input, ``X``.

    Returns
    -------
    onnx.ModelProto
        The model. Its outputs are ``label`` and ``probabilities`` for a classifier, and else
        ``variable``. Columns that make no single matrix give an output for each run of text or of
        numbers.

    Raises
    ------
    ModelError
        If a step, a parameter or a value cannot be exported exactly, or if the comparison finds a
        difference. It names the step.
    SchemaError
        If ``X`` is empty, has over 262,144 columns, or lacks one that the estimator needs.

    See Also
    --------
    OnnxClassifier : Predict with an exported classifier.
    OnnxRegressor : Predict with an exported regressor.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import OrdinalEncoder
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from onnxtransform import OnnxClassifier, to_onnx
    >>> X = pd.DataFrame({"city": ["Oslo", "Lima"]})
    >>> pipeline = make_pipeline(OrdinalEncoder(), DecisionTreeClassifier())
    >>> model = to_onnx(pipeline.fit(X, ["cold", "warm"]), X)
    >>> [output.name for output in model.graph.output]
    ['label', 'probabilities']
    >>> OnnxClassifier(model).predict({"city": "Lima"})
    array(['warm'], dtype=object)
    """
    estimator = as_estimator(estimator)
    if not hasattr(estimator, "fit"):
        raise ModelError(
            f"A {type(estimator).__name__} is no scikit-learn estimator and no Booster.",
            "pass a fitted estimator, and then a table.",
        )
    check_is_fitted(estimator)
    with quietly():
        return Conversion(estimator, X, transforms(estimator)).checked_model()
