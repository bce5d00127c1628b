"""Find a step's converter in the closed lists, or decline it by name."""

import inspect
from typing import Any

import numpy as np

from onnxtransform._export.converters import bare, imblearn, lists
from onnxtransform._export.converters.category_encoders import listed as category_encoders
from onnxtransform._export.converters.entries import Converter, Entry
from onnxtransform._export.converters.feature_engine import listed as feature_engine
from onnxtransform._export.converters.skrub import listed as skrub
from onnxtransform._export.converters.whole_models import is_registered
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.steps import is_custom, traced_transformer

__all__ = ["Converter", "converter_for"]

_LISTS = (lists, bare, category_encoders, feature_engine, imblearn, skrub)
_TRANSFORMERS = {name: entry for each in _LISTS for name, entry in each.TRANSFORMERS.items()}
_PREDICTORS = {name: entry for each in _LISTS for name, entry in each.PREDICTORS.items()}

_REGISTER = "register a converter for it with skl2onnx.update_registered_converter"
_CONTAINERS = (None, "default", "pandas", "polars")
_TRAINING = frozenset(
    """__init__ __repr__ __sklearn_tags__ __sklearn_clone__ __sklearn_is_fitted__ _more_tags
    fit partial_fit fit_transform
    fit_predict score get_params set_params get_feature_names_out inverse_transform
    _get_support_mask _run_search""".split()  # noqa: SIM905
)
"""What a subclass may have of its own, since no prediction goes through it that we do not read."""


def converter_for(estimator: Any, transforms: bool) -> Converter:
    """A subclass has its base's converter, unless it computes its results in a way of its own."""
    if transforms and is_custom(estimator) and not is_registered(estimator):
        return traced_transformer
    table, kinds = _TRANSFORMERS if transforms else _PREDICTORS, type(estimator).__mro__
    base = next((kind for kind in kinds if name_of(kind) in table), None)
    if base is None:
        method = "transform" if transforms else "predictions"
        raise Declined(f"no converter gives its {method} exactly", _REGISTER)
    for kind in kinds[: kinds.index(base)]:
        for name, value in vars(kind).items():
            if _acts_on_results(name, value) and hasattr(base, name):
                raise Declined(f"it has its own {name}, in place of {base.__name__}'s", _REGISTER)
    entry: Entry = table[name_of(base)]
    _check_parameters(estimator, base, entry)
    return entry.converter


def name_of(kind: type) -> str:
    """The lists go by name, so that no library is imported for them."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def _acts_on_results(name: str, value: Any) -> bool:
    is_code = inspect.isroutine(value) or isinstance(value, property)
    # scikit-learn gives each subclass its own methods for routing metadata.
    return is_code and name not in _TRAINING and not name.endswith("_request")


def _check_parameters(estimator: Any, base: type, entry: Entry) -> None:
    container = getattr(estimator, "_sklearn_output_config", {}).get("transform")
    if container not in _CONTAINERS:
        raise Declined(f"it has set_output(transform={container!r})", "set that to 'default'")
    if entry.parameters is None:
        return
    # A subclass may set a parameter of its base without having it as one of its own.
    names = {*inspect.signature(base).parameters} & vars(estimator).keys()
    given = {name: getattr(estimator, name) for name in sorted(names)}
    given |= estimator.get_params(deep=False)
    if given.get("dtype") is not None:
        given["dtype"] = np.dtype(given["dtype"]).name
    entry.parameters.check(given)
