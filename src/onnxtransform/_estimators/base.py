"""The base class that makes a scorer a scikit-learn estimator."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import onnx
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.errors import OnnxTransformError, short, suggestion
from onnxtransform._core.spec import Spec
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
        """Set parameters of this estimator.

        A change to what is bound or returned, such as ``inputs`` or ``outputs``, or to
        ``mix_rows`` needs another ``fit``. The other parameters take effect with the next call.
        A new ``model`` or ``variant`` must lead to the fitted files, unless you fit again.

        Parameters
        ----------
        **params : dict
            Parameters of the constructor, with their new values. A name such as
            ``outputs__max_tokens`` sets one option, in a copy of the object that has it.

        Returns
        -------
        estimator
            This estimator.

        See Also
        --------
        configure : Give run-time settings to all our steps inside a pipeline.

        Examples
        --------
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
        ... ''')
        >>> step = OnnxTransformer(model).fit([[4.0]])
        >>> step.backend_
        'ort'
        >>> step.set_params(backend="stream").backend_
        'stream'
        """
        if params.keys() & {"model", "variant", *RUNTIME_PARAMETERS}:
            self._forget_plan()
        own = {name: value for name, value in params.items() if "__" not in name}
        for name, value in params.items():
            parameter, _, option = name.partition("__")
            if parameter in ("inputs", "outputs") and option:
                spec = own.get(parameter, getattr(self, parameter, None))
                own[parameter] = _with_option(spec, parameter, option, value)
            elif name not in own:
                own[name] = value
        return super().set_params(**own)  # type: ignore[no-any-return]

    def profile(self, X: Any) -> Any:
        """Score a table, and report where the time went.

        Batches run one at a time, so the times add up. See
        :ref:`Finding out where the time goes <streaming#finding-out-where-the-time-goes>`.

        Parameters
        ----------
        X : table
            A :ref:`table in memory <columns#tables>`.

        Returns
        -------
        pandas.DataFrame
            The columns ``operator``, ``kind``, ``calls``, ``seconds`` and ``share``, slowest
            first. ``kind`` is "ort", "native", "load" (preparing weights) or "disk".

        See Also
        --------
        describe : List a model's tensors and the size of its weights.

        Examples
        --------
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
        ... ''')
        >>> times = OnnxTransformer(model).profile([[4.0], [9.0]])
        >>> times[["operator", "kind"]]
          operator kind
        0     Sqrt  ort
        """
        return self._profile(X)

    def audit(self, X: Any) -> Any:
        """Count each column's nulls, and its values that the model has no category for.

        Most encoders take a lower-cased code or a trailing space for a new category, and the
        model then gives another result without any error. Nothing is scored, so this also counts
        the values that the model would refuse. See
        :ref:`Counting unknown categories <columns#counting-unknown-categories>`.

        Parameters
        ----------
        X : table
            Any :ref:`table <columns#tables>`, also a lazy one.

        Returns
        -------
        pandas.DataFrame
            A row for each column that the model reads, with ``nulls``, ``unknown`` and
            ``commonest``. The last is a list of up to five unknown values, the commonest first.
            Where the model does not show its categories, ``unknown`` and ``commonest`` are null.

        See Also
        --------
        Input : Code a column by a list of categories, and refuse any other value.

        Examples
        --------
        >>> import pandas as pd
        >>> from sklearn.preprocessing import OneHotEncoder
        >>> from onnxtransform import OnnxTransformer, to_onnx
        >>> train = pd.DataFrame({"city": ["Oslo", "Bergen"]})
        >>> model = to_onnx(OneHotEncoder(handle_unknown="ignore").fit(train), train)
        >>> X = pd.DataFrame({"city": ["Oslo", "oslo", None, "Bergen ", "oslo"]})
        >>> OnnxTransformer(model).audit(X).loc["city"].to_dict()
        {'nulls': 1, 'unknown': 3, 'commonest': ['oslo', 'Bergen ']}
        """
        from onnxtransform._scorer.audit.tables import audit, audit_frame

        return audit_frame(audit(self, X))

    # skl2onnx converts a step that it does not know through these three methods.

    def onnx_parser(self) -> Callable[..., Any]:
        """Give skl2onnx the function that declares this step's outputs.

        skl2onnx calls this as it converts a fitted step. See
        :ref:`With skl2onnx <export#with-skl2onnx>`.

        Returns
        -------
        callable
            A parser, which takes skl2onnx's ``scope`` and the step's ``inputs``.

        See Also
        --------
        to_onnx : Export a pipeline, and check the model against it.

        Examples
        --------
        >>> import numpy as np
        >>> import skl2onnx
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
        ... ''')
        >>> X = np.float32([[4], [9]])
        >>> exported = skl2onnx.to_onnx(OnnxTransformer(model).fit(X), X)
        >>> [output.name for output in exported.graph.output]
        ['variable']
        """
        from onnxtransform._export.skl2onnx_hooks import parser_of

        self._check_fitted()
        return parser_of(self)

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """Give skl2onnx the function that sets the shapes of this step's outputs.

        skl2onnx requires one, although the parser has already set the shapes.

        Returns
        -------
        callable
            A shape calculator, which takes skl2onnx's ``operator`` and does nothing.

        See Also
        --------
        to_onnx : Export a pipeline, and check the model against it.

        Examples
        --------
        >>> import numpy as np
        >>> import skl2onnx
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer, describe
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
        ... ''')
        >>> X = np.float32([[4], [9]])
        >>> exported = skl2onnx.to_onnx(OnnxTransformer(model).fit(X), X)
        >>> describe(exported).outputs["variable"].shape
        (None, 1)
        """
        return lambda operator: None

    def onnx_converter(self) -> Callable[..., None]:
        """Give skl2onnx the function that copies this step's model into its graph.

        skl2onnx calls this as it converts a fitted step. It does not check the result.

        Returns
        -------
        callable
            A converter, which takes skl2onnx's ``scope``, ``operator`` and ``container``.

        See Also
        --------
        to_onnx : Export a pipeline, and check the model against it.

        Examples
        --------
        >>> import numpy as np
        >>> import skl2onnx
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxTransformer
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 1] x) => (float[N, 1] root) { root = Sqrt(x) }
        ... ''')
        >>> X = np.float32([[4], [9]])
        >>> exported = skl2onnx.to_onnx(OnnxTransformer(model).fit(X), X)
        >>> OnnxTransformer(exported).transform(X).tolist()
        [[2.0], [3.0]]
        """
        from onnxtransform._export.skl2onnx_hooks import converter_of

        return converter_of(self)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        twin = self._twin()
        if isinstance(self.model, InMemory):
            twin.model = _Abridged(self.model)
        return BaseEstimator.__repr__(twin, N_CHAR_MAX)  # type: ignore[no-any-return]


def _with_option(spec: Any, parameter: str, option: str, value: Any) -> Any:
    """Specs are frozen, and other estimators may share this one."""
    if not (isinstance(spec, Spec) and dataclasses.is_dataclass(spec)):
        cause = f"{parameter}={short(spec)} has no options, so {option!r} cannot be set."
        raise OnnxTransformError(cause, f"set {parameter} as a whole.")
    if option not in (options := [each.name for each in dataclasses.fields(spec)]):
        cause = f"{type(spec).__name__} has no option {option!r}."
        raise OnnxTransformError(cause, suggestion(option, options))
    return dataclasses.replace(spec, **{option: value})


class _Abridged:
    """This is shown in place of a model's bytes, whose repr takes seconds."""

    def __init__(self, model: InMemory) -> None:
        self._model = model

    def __repr__(self) -> str:
        if isinstance(self._model, onnx.ModelProto):
            return f"<ModelProto {self._model.graph.name!r}>"
        return f"<{format_bytes(len(self._model))} of bytes>"
