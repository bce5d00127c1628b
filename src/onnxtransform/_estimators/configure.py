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
    """Set parameters on each of our steps inside ``estimator`` whose own value is None.

    Fitted copies, such as those inside a ColumnTransformer or a search, are set too.

    Parameters
    ----------
    estimator : estimator
    **settings
        Any of ``threads``, ``providers``, ``session_options`` and ``memory_limit``.

    Returns
    -------
    estimator
        The same object.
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
