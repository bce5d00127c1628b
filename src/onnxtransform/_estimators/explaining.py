"""The predictors' ``contributions`` method."""

from collections.abc import Sequence
from typing import Any

from onnxtransform._scorer.scorer import Scorer
from onnxtransform._tables import check_in_memory, read_table


class Explains(Scorer):
    def _classes_in_own_order(self) -> Sequence[Any] | None:
        """List ``classes_`` in the order of the model's scores, if a row has one class."""
        if (order := vars(self).get("_order_")) is None:
            return None
        classes = vars(self)["classes_"].tolist()
        return [each for _, each in sorted(zip(order.tolist(), classes, strict=True))]

    def contributions(self, X: Any, *, target: Any = None, background: Any = None) -> Any:
        """Say how much each column adds to each row's score, as exact SHAP values.

        The model must be a sum of trees or a linear model. This works without ``fit`` too. See
        :ref:`Contributions <contributions>`.

        Parameters
        ----------
        X : table
            A :ref:`table in memory <columns#tables>`, or one row as a dict. For a lazy table, use
            :class:`Contributions`.
        target : class or int, default=None
            One of ``classes_``. By default it is the second of two, or else each row's predicted
            class. A model with several targets or labels needs the position of one.
        background : table, default=None
            Rows like those of training, in memory or lazy, which give the covers of trees or the
            means of a linear model. It is needed only if the model's file has none.

        Returns
        -------
        table
            A table of the kind of X, or an array for a dict or a list. It has a float64 column for
            each column of X that the model reads, in the order of ``fit``, then one for each
            feature that comes from several columns, and last ``base``. A row sums to its margin,
            or for a forest to its probability or prediction. Without ``fit``, dicts give their
            columns in the order of the model's features.

        Raises
        ------
        ModelError
            If the model has no exact contributions. The message says why.
        SchemaError
            If ``target`` is none of the model's, or if it needs a ``background``.

        See Also
        --------
        Contributions : The same values as an output, for lazy tables and the shell.
        to_onnx : Export a model with the covers that contributions need.

        Examples
        --------
        >>> import pandas as pd
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> from onnxtransform import OnnxRegressor, to_onnx
        >>> flats = pd.DataFrame({"rooms": [1.0, 1.0, 3.0, 3.0], "floor": [0.0, 5.0, 0.0, 5.0]})
        >>> model = to_onnx(DecisionTreeRegressor().fit(flats, [100, 120, 300, 320]), flats)
        >>> OnnxRegressor(model).contributions(flats).round(3)
           rooms  floor   base
        0 -100.0  -10.0  210.0
        1 -100.0   10.0  210.0
        2  100.0  -10.0  210.0
        3  100.0   10.0  210.0
        """
        from onnxtransform._scorer.explaining import explain, in_model_order

        check_in_memory(X, "OnnxTransformer(model, outputs=Contributions())")
        fitted = self._stand_in(X)
        classes = fitted._classes_in_own_order()
        if target is None and classes and len(classes) == 2:
            target = vars(fitted)["classes_"].item(1)  # the model's own order may be another
        result = explain(fitted, X, target, background, classes, classes is not None).as_table()
        if fitted is not self and read_table(X).keyed_rows:
            # An array has no names, so its order must not follow the keys of one request.
            return in_model_order(fitted, classes is not None, result)
        return result
