"""OnnxTransformer: a model's outputs as new columns."""

from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import TransformerMixin

from onnxtransform._core.columns import column_text
from onnxtransform._core.errors import SchemaError, check_choice
from onnxtransform._core.public import public, with_doc_parts
from onnxtransform._core.types import Array
from onnxtransform._estimators.base import OnnxEstimator
from onnxtransform._estimators.doc_parts import SHARED
from onnxtransform._estimators.row_endings import as_columns
from onnxtransform._scorer.table_scorer import TableScorer
from onnxtransform._tables import OUTPUT_LIBRARIES, table_class


@public
# scikit-learn's own wrapping for set_output goes through NumPy, which loses the columns' types.
@with_doc_parts(**SHARED)
class OnnxTransformer(TransformerMixin, TableScorer, OnnxEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """Run an ONNX model on the rows of a table, and return its outputs as columns.

    The result is a table of the same library, with one row for each row of the input. A row's
    result does not depend on the other rows. See :ref:`Columns and types <columns>` and
    :ref:`Pipelines and pickles <pipelines>`.

    Parameters
    ----------
    $model
    $inputs
    outputs : str, Output, Generate, Objects, Contributions, list or dict, default=None
        Which tensors become columns: a name or an :class:`Output`, a list of them, or
        ``{column name: tensor name or Output}``. Inner tensors count too. By default they are
        the graph's outputs. An entry may also be :class:`Contributions`. :class:`Objects` gives
        a detector's boxes, and :class:`Generate` a language model's text or record.
        See :ref:`Outputs <columns#outputs>`.
    candidates : list of str or dict, default=None
        Classes to choose among, as in :class:`OnnxClassifier`. The result is then ``label``, as
        text, and a probability for each. See :ref:`Zero-shot classes <zero-shot>`.
    layout : {"flat", "nested"}, default="flat"
        "flat" gives a column for each element of an output of fixed shape, and "nested" one
        column for each output. See :ref:`Types <columns#types>`.
    keep : list or "all", default=None
        Columns of the input to copy in front of the outputs.
    $options

    Attributes
    ----------
    $attributes

    See Also
    --------
    OnnxClassifier : Predict classes and probabilities with a model.
    OnnxRegressor : Predict numbers with a model.
    describe : List a model's inputs and outputs.

    Examples
    --------
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N] width, float[N] height) => (float[N] area) {
    ...         area = Mul(width, height)
    ...     }
    ... ''')
    >>> rooms = pd.DataFrame({"width": [3.0, 4.5], "height": [2.0, 4.0]})
    >>> OnnxTransformer(model, keep=["width"]).fit_transform(rooms)
       width  area
    0    3.0   6.0
    1    4.5  18.0

    ``inputs`` binds columns of other names, and ``outputs`` names the result.

    >>> sides = pd.DataFrame({"side": [2.0, 5.0]})
    >>> inputs = {"width": "side", "height": "side"}
    >>> OnnxTransformer(model, inputs=inputs, outputs={"square": "area"}).fit_transform(sides)
       square
    0     4.0
    1    25.0
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Bind columns to inputs, try the model on a few rows, and fix the output columns.

        Nothing is trained. The opened model is kept for later calls.

        Parameters
        ----------
        X : table
            At least one row, in a :ref:`table in memory <columns#tables>` or a
            :ref:`lazy one <scale-out>`.
        y : object, default=None
            Ignored.

        Returns
        -------
        OnnxTransformer
            This estimator, fitted.

        Raises
        ------
        ModelError
            If the model cannot be found, read or loaded.
        SchemaError
            If the columns do not fit the model's inputs.
        MemoryLimitError
            If the model cannot run inside ``memory_limit``.

        See Also
        --------
        OnnxTransformer.transform : Score the rows of a table.

        Examples
        --------
        >>> import pandas as pd
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N] width, float[N] height) => (float[N] area) {
        ...         area = Mul(width, height)
        ...     }
        ... ''')
        >>> rooms = pd.DataFrame({"width": [3.0, 4.5], "height": [2.0, 4.0]})
        >>> step = OnnxTransformer(model).fit(rooms)
        >>> step.n_features_in_, step.backend_
        (2, 'ort')
        """
        self._fit(X)
        return self

    def transform(self, X: Any) -> Any:
        """Score each row of a table.

        This works without ``fit`` too, but then opens the model on every call.

        Parameters
        ----------
        X : table
            A :ref:`table in memory <columns#tables>` or a :ref:`lazy one <scale-out>`. Named
            columns bind by name, in any order. X is never changed.

        Returns
        -------
        table
            The kept columns and then the outputs, with a row for each row of X. It is of the
            library of X, unless ``set_output`` chose another. A lazy table always stays lazy.

        Raises
        ------
        SchemaError
            If the table lacks a column that the model needs.
        CastError
            If a value does not fit its input.
        ExecutionError
            If the model fails on a row.

        See Also
        --------
        OnnxTransformer.set_output : Choose the library of the result.

        Examples
        --------
        >>> import pandas as pd
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N] width, float[N] height) => (float[N] area) {
        ...         area = Mul(width, height)
        ...     }
        ... ''')
        >>> rooms = pd.DataFrame({"width": [3.0, 4.5], "height": [2.0, 4.0]})
        >>> step = OnnxTransformer(model).fit(rooms)
        >>> step.transform(rooms)
           area
        0   6.0
        1  18.0

        A dict is one row, and gives an array.

        >>> step.transform({"width": 2.0, "height": 5.0})
        array([[10.]], dtype=float32)
        """
        configured = vars(self).get("_sklearn_output_config", {}).get("transform")
        library = table_class(configured or sklearn.get_config()["transform_output"])
        if library is None and (result := self._few_rows(X, as_columns)) is not None:
            return result
        return self._transform_any(X, library)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the library of the table that ``transform`` returns.

        Each column keeps its type. The choice does not apply to lazy tables.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            "default" is the library of the input. None leaves the choice as it is.

        Returns
        -------
        OnnxTransformer
            This estimator.

        See Also
        --------
        OnnxTransformer.get_feature_names_out : List the names of the result's columns.

        Examples
        --------
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
        ... ''')
        >>> OnnxTransformer(model).set_output(transform="pandas").fit_transform([[4.0], [9.0]])
           root
        0   2.0
        1   3.0
        """
        if transform is not None:
            check_choice("transform", transform, ("default", *OUTPUT_LIBRARIES))
            self._sklearn_output_config = {"transform": transform}  # the name that clone copies
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """List the names of the columns that ``transform`` returns.

        The estimator must be fitted.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input's columns. They must equal ``feature_names_in_`` if that is
            set. After a fit on an array, they name the kept columns.

        Returns
        -------
        ndarray of str objects
            The names of the kept columns, and then those of the outputs.

        See Also
        --------
        OnnxTransformer.set_output : Choose the library of the result.

        Examples
        --------
        >>> import pandas as pd
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N] width, float[N] height) => (float[N] area) {
        ...         area = Mul(width, height)
        ...     }
        ... ''')
        >>> rooms = pd.DataFrame({"width": [3.0, 4.5], "height": [2.0, 4.0]})
        >>> OnnxTransformer(model, keep=["width"]).fit(rooms).get_feature_names_out()
        array(['width', 'area'], dtype=object)
        """
        self._check_fitted()
        schema = self._schema
        kept = [column_text(name) for name in schema.keep]
        if input_features is not None:
            given = list(input_features)
            if hasattr(self, "feature_names_in_") and given != schema.columns_in:
                raise SchemaError(
                    "input_features is not equal to feature_names_in_.", "leave it out."
                )
            if len(given) != self.n_features_in_:
                raise SchemaError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(given)}.",
                    "leave it out.",
                )
            kept = [given[schema.columns_in.index(name)] for name in schema.keep]
        return np.array([*kept, *(name for names in schema.result_names for name in names)], object)
