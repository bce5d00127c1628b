"""What makes a scorer a scikit-learn estimator."""

from collections.abc import Callable
from typing import Any, Self

import onnx
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._model.in_memory import InMemory
from onnxtransform._scorer import shared_fits
from onnxtransform._scorer.scorer import RUNTIME_PARAMETERS, Scorer


class OnnxEstimator(Scorer, BaseEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted()

    def _check_fitted(self) -> None:
        if not self._is_fitted():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet.\nHint: call fit first."
            )

    def __sklearn_clone__(self) -> Self:
        twin: Self = super().__sklearn_clone__()
        if (bundle := self._current_bundle()).embedded or bundle.path:
            twin._bundle = bundle.unfitted(twin.model)
        shared_fits.cloned(self, twin)
        return twin

    def set_params(self, **params: Any) -> Self:
        if params.keys() & {"model", *RUNTIME_PARAMETERS}:
            self._forget_plan()
        return super().set_params(**params)  # type: ignore[no-any-return]

    def profile(self, X: Any) -> Any:
        """Score ``X``, one batch at a time, and report where the time went.

        Returns
        -------
        pandas.DataFrame
            Columns ``operator``, ``kind``, ``calls``, ``seconds`` and ``share``, slowest first.
            ``kind`` is ``"ort"``, ``"native"``, ``"load"`` (preparing weights) or ``"disk"``.
        """
        return self._profile(X)

    # skl2onnx converts a step that it does not know through these three methods.

    def onnx_parser(self) -> Callable[..., Any]:
        """For skl2onnx."""
        from onnxtransform._export.skl2onnx_hooks import parser_of

        self._check_fitted()
        return parser_of(self)

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """For skl2onnx. The parser has set the shapes."""
        return lambda operator: None

    def onnx_converter(self) -> Callable[..., None]:
        """For skl2onnx."""
        from onnxtransform._export.skl2onnx_hooks import converter_of

        return converter_of(self)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        twin = self._twin()
        if isinstance(self.model, InMemory):
            twin.model = _Abridged(self.model)
        return BaseEstimator.__repr__(twin, N_CHAR_MAX)  # type: ignore[no-any-return]


class _Abridged:
    """This is shown in place of a model's bytes, whose repr takes seconds."""

    def __init__(self, model: InMemory) -> None:
        self._model = model

    def __repr__(self) -> str:
        if isinstance(self._model, onnx.ModelProto):
            return f"<ModelProto {self._model.graph.name!r}>"
        return f"<{format_bytes(len(self._model))} of bytes>"
