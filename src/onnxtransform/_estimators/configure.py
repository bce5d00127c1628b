"""Give run-time settings to all our steps inside a composite estimator."""

from typing import Any, TypeVar

from onnxtransform._core.errors import OnnxTransformError, suggestion
from onnxtransform._core.public import public
from onnxtransform._execution.ort.session_options import thread_counts
from onnxtransform._export.parts import our_steps

T = TypeVar("T")
_SETTINGS = ("threads", "providers", "session_options", "memory_limit")


@public
def configure(estimator: T, **settings: Any) -> T:
    """Give run-time settings to each of our steps inside an estimator.

    A step keeps any setting that it has of its own. Fitted copies, such as those inside a
    ``ColumnTransformer`` or a search, are set too. See :ref:`ONNX Runtime options <runtime>`.

    Parameters
    ----------
    estimator : estimator
        A pipeline or another composite estimator, or one of our steps. It is changed in place.
    **settings : dict
        Any of ``threads``, ``providers``, ``session_options`` and ``memory_limit``, as for
        :class:`OnnxTransformer`. Each step gets the whole ``memory_limit``.

    Returns
    -------
    estimator
        The same object.

    Raises
    ------
    OnnxTransformError
        If a setting is none of those four.

    See Also
    --------
    OnnxTransformer.set_params : Set any parameter of one step.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from onnxtransform import OnnxRegressor, OnnxTransformer, configure
    >>> pipeline = make_pipeline(OnnxTransformer("a.onnx"), OnnxRegressor("b.onnx", threads=1))
    >>> pipeline = configure(pipeline, threads=4)
    >>> pipeline[0].threads, pipeline[1].threads
    (4, 1)
    """
    for name in settings:
        if name not in _SETTINGS:
            raise OnnxTransformError(f"configure cannot set {name!r}.", suggestion(name, _SETTINGS))
    for step in our_steps(estimator):
        unset = {name: value for name, value in settings.items() if getattr(step, name) is None}
        if thread_counts(step.session_options):
            unset.pop("threads", None)  # the step has chosen its threads in another way
        step.set_params(**unset)
    return estimator
