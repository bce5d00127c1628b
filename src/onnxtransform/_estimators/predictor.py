"""What the classifier and the regressor share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array, column_or_1d

from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.message import TENSOR, Words, spec_call
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array, MapType, SequenceType, TensorType, ValueType, passed_as
from onnxtransform._engine.fitting import Choices
from onnxtransform._estimators.base import OnnxEstimator
from onnxtransform._estimators.explaining import Explains
from onnxtransform._estimators.stand_in import StandIn, fit_key, is_free_of_rows
from onnxtransform._graph.echoes import echoes
from onnxtransform._graph.graph import Graph
from onnxtransform._model.protos import output_types
from onnxtransform._tables import check_in_memory, first_rows, to_matrix
from onnxtransform._tasks.classify import Classify
from onnxtransform._tasks.task import Task
from onnxtransform._tasks.tensors import Tensors

_SAMPLE_ROWS = 8


def holds_scores(kind: ValueType) -> bool:
    if isinstance(kind, TensorType):
        return passed_as(kind.dtype).kind == "f"
    return isinstance(kind.element if isinstance(kind, SequenceType) else kind, MapType)


def holds_labels(kind: ValueType) -> bool:
    return isinstance(kind, TensorType) and not holds_scores(kind)


def sole_output(
    graph: Graph, fits: Callable[[ValueType], bool], what: str, hint: Words
) -> str | None:
    types, repeats = output_types(graph.model.proto), echoes(graph)
    names = [name for name, kind in types.items() if fits(kind) and name not in repeats]
    if len(names) > 1:
        raise SchemaError(
            f"The model has several outputs that may be {what}: {listing(names)}.", hint
        )
    return names[0] if names else None


class OptionalTarget:
    """This goes before scikit-learn's mixins, which would say that fit needs a ``y``."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.required = tags.requires_fit = False
        return tags


class OnnxPredictor(Explains, OnnxEstimator):
    def _outputs(self, graph: Graph) -> dict[str, Any]:
        raise NotImplementedError

    def _configured_outputs(self, graph: Graph, task: Classify) -> dict[str, Any] | None:
        """Choose the outputs of a model by name, unless the user named a tensor."""
        raise NotImplementedError

    def _choose(self, graph: Graph, choices: Choices, named: Task | None) -> tuple[Task, Choices]:
        known = isinstance(named, Classify) and self._configured_outputs(graph, named)
        outputs = known or self._outputs(graph)
        return Tensors(read=named.read if named else ()), replace(choices, outputs=outputs)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Bind columns to inputs, and check on a few rows that the outputs are predictions.

        Nothing is trained. Predicting works without ``fit`` too, but ``fit`` keeps the opened
        model for later calls.

        Parameters
        ----------
        X : table
            At least one row, in a :ref:`table in memory <columns#tables>`.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            A classifier reads from it only how classes are coded: as themselves, or as their
            sorted positions. A regressor does not use its values.

        Returns
        -------
        estimator
            This estimator, fitted.

        Raises
        ------
        SchemaError
            If the columns do not fit the inputs, if the outputs cannot be predictions, or if
            ``y`` has another length than X or holds an unknown class.

        See Also
        --------
        OnnxClassifier.predict : Predict each row's class.
        OnnxRegressor.predict : Predict each row's numbers.

        Examples
        --------
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxClassifier
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 2] x) => (float[N, 2] logits) { logits = Neg(x) }
        ... ''')
        >>> X = [[0.0, 2.0], [3.0, 2.0]]
        >>> classifier = OnnxClassifier(model, classes=["cat", "dog"])
        >>> classifier.fit(X, ["cat", "dog"]).predict(X)
        array(['cat', 'dog'], dtype=object)
        >>> classifier.fit(X, [0, 1]).predict(X)
        array([0, 1])
        """
        check_in_memory(X)
        try:
            table = self._fit(X)
            sample = X if table.rows <= _SAMPLE_ROWS else first_rows(X, _SAMPLE_ROWS)
            self._settle(sample, None if y is None else _checked_target(y, table.rows))
        except BaseException:
            self._unfit()
            raise
        return self

    def _settle(self, X: Any, y: Array | None) -> None:
        """Check that the fitted outputs can be predictions. ``X`` is the first few rows."""
        raise NotImplementedError

    def _widths(self) -> dict[str, int]:
        """The number of values that each output has for a row."""
        for output in self._schema.outputs:
            if not output.width:
                raise SchemaError(
                    f"Output {self._schema.requests[output.name].tensor!r} gives {output.type} for "
                    "a row, and not a fixed number of values.",
                    "name another output, reduce it with "
                    + spec_call("Output", TENSOR, pool=...)
                    + ", or use OnnxTransformer.",
                )
        return {output.name: output.width for output in self._schema.outputs}

    def _stand_in(self, X: Any) -> Self:
        """A model from ``to_onnx`` says all that ``fit`` needs, so its copy serves later calls."""
        if self.__sklearn_is_fitted__():
            return self
        key, last = fit_key(self._parameters(), X), vars(self).get("_last_stand_in")
        if last and last.serves(key):
            return last.estimator  # type: ignore[no-any-return]
        self.__dict__.pop("_last_stand_in", None)  # two at once would break the memory limit
        del last
        twin = self._twin().fit(X)
        if key and twin._engine().prepared.metadata and is_free_of_rows(twin._schema):
            self._last_stand_in = StandIn(twin, twin._bundle, key)
        return twin

    def _matrices(self, X: Any, notices: Notices | None = None) -> dict[str, Array]:
        """Score X into a matrix for each output. A null is NaN among floats, and else None."""
        matrices, schema = None if notices else self._few_rows(X), self._schema
        if matrices is None:
            matrices = [*map(to_matrix, self._score(X, notices)[2])]
        if len(matrices) > len(schema.requests):  # several labels of text, each as a column
            count = len(schema.result_names[0])
            matrices[:count] = [np.hstack(matrices[:count])]
        return dict(zip(schema.requests, matrices, strict=True))


def _checked_target(y: Any, rows: int) -> Array:
    target: Array = check_array(y, ensure_2d=False, dtype=None, input_name="y")
    if len(target) != rows:
        raise SchemaError(f"X has {rows} rows, but y has {len(target)}.", "pass one for each row.")
    return column_or_1d(target, warn=True) if target.shape[1:] == (1,) else target
