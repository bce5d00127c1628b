"""What traced code may use of Python's, NumPy's and pandas' own."""

import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from onnxtransform._export.tracing.calls import RULES
from onnxtransform._export.tracing.protocols import with_protocols
from onnxtransform._export.tracing.proxies import Count, Index, Proxy, inner
from onnxtransform._export.tracing.stand_ins import StandIn, apply
from onnxtransform._export.tracing.times import CLOCK, PASS_THE_DATE, reads_clock
from onnxtransform._export.tracing.trace import Trace
from onnxtransform._export.tracing.values import leaves

_PACKAGES = frozenset(
    """numpy pandas scipy sklearn polars pyarrow narwhals dateutil pytz skrub category_encoders
    feature_engine imblearn lightgbm xgboost catboost skl2onnx onnx onnxruntime onnxtransform
    torch tensorflow joblib""".split()  # noqa: SIM905
)
_STANDARD = Path(types.__file__).resolve().parent
_PURE = frozenset(
    """builtins math re itertools operator _operator functools _functools collections copy string
    typing datetime calendar numbers zoneinfo numpy pandas""".split()  # noqa: SIM905
)
"""The packages whose results depend on their arguments alone, apart from those below."""
_READING = ("read_", "load", "genfrom", "fromfile", "memmap", "open", "eval", "exec", "set")
_OF_SKLEARN = ("check_is_fitted", "get_feature_names_out", "get_params")
_SILENT = ("logging", "warnings", "_warnings")
_CLOCKS = ("now", "today", "utcnow", "time", "time_ns", "localtime", "gmtime", "monotonic")
_WATCHED = ("DataFrame", "Series", "Categorical", "Timestamp", "Period", "DatetimeIndex")
_WATCHED_TOO = ("datetime", "date", "datetime64", "vectorize")
"""The classes that take tables or can read the clock. Others are handed to the code as they are."""


def module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):  # a decorator may have copied another __module__
        return str(value.__globals__.get("__name__"))
    if isinstance(value, types.MethodType):
        return module_of(value.__func__)
    owner = getattr(value, "__self__", None) if isinstance(value, types.BuiltinMethodType) else None
    if owner is not None and not isinstance(owner, types.ModuleType):
        return module_of(owner)
    is_named = isinstance(value, type) or _is_routine(value)
    return str((getattr(value, "__module__", None) if is_named else None) or type(value).__module__)


def _is_routine(value: Any) -> bool:
    return callable(value) and hasattr(value, "__qualname__")


def is_library(value: Any) -> bool:
    package = module_of(value).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _PACKAGES
    # The user may have a module of such a name.
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None or not file.endswith(".py"):
        return True
    path = Path(file).resolve()
    return (path.parent.parent if path.stem == "__init__" else path.parent) == _STANDARD


class Outside(Proxy):
    """A library's module, function, class or object."""

    __slots__ = ("_of",)
    _of: Callable[[Any], Any]

    @classmethod
    def of(cls, trace: Trace, value: Any, of: Callable[[Any], Any]) -> Any:
        """``of`` gives what the code gets for any other value."""
        module = module_of(value)
        if isinstance(value, type):
            is_plain = module.partition(".")[0] in _PURE and "random" not in module
            if issubclass(value, BaseException) or (
                is_plain and value.__name__ not in _WATCHED + _WATCHED_TOO
            ):
                return value
        proxy = with_protocols(cls, value)(trace, value)
        object.__setattr__(proxy, "_of", of)
        return proxy

    def __getattr__(self, name: str) -> Any:
        real = self._inner
        if name in _CLOCKS[:3] or (real is sys.modules.get("time") and name in _CLOCKS):
            self._trace.end(CLOCK, PASS_THE_DATE)
        found, package = getattr(real, name), module_of(real).partition(".")[0]
        is_code = callable(found) or isinstance(found, types.ModuleType)
        if not is_code and package in sys.stdlib_module_names and package not in (*_PURE, *_SILENT):
            self._trace.unknown(f"{module_of(real)}.{name}")
        return self._of(found)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace, real = self._trace, self._inner
        module, word = module_of(real), getattr(real, "__name__", type(real).__name__)
        package = module.partition(".")[0]
        if package in _SILENT:
            return (
                self._of(real(*args, **kwargs)) if word in ("getLogger", "catch_warnings") else None
            )
        if "random" in module or package in ("uuid", "secrets"):
            trace.end("it draws random numbers")
        given, name = list(leaves((args, kwargs))), self._name(package, word)
        is_clock = package == "time" or word in _CLOCKS[:3]
        if is_clock or (_makes_dates(word) and any(map(reads_clock, given))):
            trace.end(CLOCK, PASS_THE_DATE)
        is_blank = name == "pd.DataFrame" and not given
        if is_blank or any(type(each) in (StandIn, Count, Index) for each in given):
            if name in ("np.shape", "np.ndim"):
                return getattr(args[0], word)
            if word.startswith("is_") and word.endswith("_dtype") and package == "pandas":
                return (
                    real(args[0].dtype) if word != "is_string_dtype" else real(args[0]._inner.real)
                )
            if package in ("functools", "_functools", "operator", "_operator", "itertools"):
                return real(*args, **kwargs)  # they only pass the table on
            if word == "transform" and hasattr(getattr(real, "__self__", None), "fit"):
                return apply(trace, "sklearn.transform", real, *args, **kwargs)
            if args and type(args[0]) is StandIn and getattr(args[0].__class__, word, None) is real:
                return getattr(args[0], word)(*args[1:], **kwargs)
            return apply(trace, name, real, *args, **kwargs)
        is_pure = package in _PURE and not (
            package in ("numpy", "pandas") and word.startswith(_READING) and word != "setdiff1d"
        )
        if not is_pure and not (package == "sklearn" and word in _OF_SKLEARN):
            trace.unknown(name)
        if package in ("numpy", "pandas", "sklearn"):
            args, kwargs = inner(args), inner(kwargs)
        return real(*args, **kwargs)

    def _name(self, package: str, word: str) -> str:
        """A rule's name is for the function at the top of its package."""
        short = {"numpy": "np", "pandas": "pd"}.get(package)
        if short and getattr(sys.modules[package], word, None) is self._inner:
            return f"{short}.{word}"
        name = f"{package}.{word}"
        return name if name in RULES else f"{module_of(self._inner)}.{word}"

    def __getitem__(self, key: Any) -> Any:
        real = self._inner
        if real is np.c_ and any(type(each) is StandIn for each in leaves(key)):
            return apply(self._trace, "np.c_", real.__getitem__, key)
        if module_of(real).partition(".")[0] not in _PURE:
            self._trace.unknown(module_of(real))
        return real[key]

    def __enter__(self) -> None:
        """Only the filters of warnings get here, and a trace shows none."""
        if module_of(self._inner) != "warnings":
            self._trace.unknown(module_of(self._inner))

    def __exit__(self, *error: Any) -> None:
        return None

    def __or__(self, other: Any) -> Any:
        return self._inner | inner(other)

    __ror__ = __or__


def _makes_dates(word: str) -> bool:
    return "date" in word.lower() or word in ("Timestamp", "Period", "period_range")
