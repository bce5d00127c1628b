"""What traced code gets for the number of rows and for the index, and the base of all proxies."""

import functools
import operator
from typing import Any, NoReturn

from onnxtransform._export.tracing.calls import LEARN_IN_FIT, OTHER_ROWS
from onnxtransform._export.tracing.trace import Trace
from onnxtransform._export.tracing.values import converted

_UNARY = ("index", "int", "float", "array", "hash", "abs", "neg", "pos", "round")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "and", "or")


class Proxy:
    """Something of ours in the user's code. ``_inner`` is what a rule gets for it."""

    __slots__ = ("_inner", "_trace")
    _inner: Any
    _trace: Trace

    def __init__(self, trace: Trace, inner: Any) -> None:
        object.__setattr__(self, "_trace", trace)
        object.__setattr__(self, "_inner", inner)


def inner(value: Any) -> Any:
    return converted(value, lambda each: each._inner if isinstance(each, Proxy) else each)


class Count(Proxy):
    """The number of rows. No table that is scored is empty, so that much may be asked."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "N"

    def _compare(self, name: str, other: Any) -> bool:
        is_count = isinstance(other, Count)
        if not is_count and not (type(other) is int and other < 1 + (name in ("lt", "ge"))):
            self._refuse()
        return bool(getattr(operator, name)(1, 1 if is_count else other))

    def _refuse(self, *_: Any) -> NoReturn:
        self._trace.end(f"it uses the number of rows, so {OTHER_ROWS}", LEARN_IN_FIT)


class Index(Proxy):
    __slots__ = ()

    def _refuse(self, *_: Any) -> NoReturn:
        self._trace.end("it reads the index, which is no input of a model", "make that a column")

    __getattr__ = __getitem__ = __iter__ = __len__ = __eq__ = __ne__ = _refuse


def _add_operators() -> None:
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Count, f"__{name}__", functools.partialmethod(Count._compare, name))
    for name in (*_UNARY, *_ARITHMETIC, *(f"r{each}" for each in _ARITHMETIC)):
        setattr(Count, f"__{name}__", Count._refuse)
        setattr(Index, f"__{name}__", Index._refuse)


_add_operators()
