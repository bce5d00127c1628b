"""What the user's code gets in place of a table. Each use becomes a call of the trace."""

import copy
import functools
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from onnxtransform._export.tracing import writes
from onnxtransform._export.tracing.calls import PROPERTIES, RULES
from onnxtransform._export.tracing.proxies import Count, Index, Proxy, inner
from onnxtransform._export.tracing.rules.operators import OPERATORS
from onnxtransform._export.tracing.trace import IS_TRACED, Trace
from onnxtransform._export.tracing.values import RowCount, RowIndex, Traced, leaves

_ACCESSORS = ("dt", "str", "cat", "loc", "iloc")
_OF_THE_TYPES = ("columns", "dtype", "dtypes", "ndim", "name")
_LEAKS = {
    "bool": ("it branches on the table's values", "use np.where, or & and | for and and or"),
    "array": ("it hands the table's values to code that is not traced", ""),
    **dict.fromkeys(
        ["float", "int", "index", "complex", "str", "repr", "format"],
        ("it takes the table's values into Python", ""),
    ),
}


def apply(
    trace: Trace, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> "StandIn":
    result = trace.apply(name, function, *inner(args), **inner(kwargs))
    # A call that hands its argument back must not give a second stand-in for it.
    tables = (each for each in leaves((args, kwargs)) if type(each) is StandIn)
    same = (each for each in tables if each._inner.real is result.real and not result.is_array)
    return next(same, StandIn(trace, result))


def _method(path: str) -> Callable[..., Any]:
    return lambda table, /, *args, **kwargs: operator.attrgetter(path)(table)(*args, **kwargs)


class StandIn(Proxy):
    __slots__ = ()
    __pandas_priority__ = 10_000
    __array_priority__ = 10_000
    _inner: Traced

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So ``isinstance`` sends the code the way that it goes for a real table."""
        return type(self._inner.real)

    def __getattr__(self, name: str) -> Any:
        trace, table = self._trace, self._inner
        real = table.real
        if name.startswith("__") or name == "_typ":
            raise AttributeError(name)
        if name != "reindex":
            trace.require_named(table)
        if name in ("columns", "dtypes", "shape", "iloc") or not hasattr(real, name):
            trace.reads_all_of(table)
        if not hasattr(real, name):
            raise AttributeError(f"{type(real).__name__!r} object has no attribute {name!r}")
        if table.is_frame and not hasattr(type(real), name) and name in real.columns:
            return self[name]
        if name in _OF_THE_TYPES:
            return getattr(real, name)
        if name in _ACCESSORS:
            return Accessor(trace, (self, name))
        if name == "shape" and table.mask is None:
            return Count(trace, RowCount()), *real.shape[1:]
        if name == "index" and table.mask is None:
            return Index(trace, RowIndex(real.index))
        if name == "empty" and table.mask is None:
            return not table.columns
        if name in _COMPOSITES and not table.is_array:
            return functools.partial(_composite, name, self)
        return _attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        table = self._inner
        if name in ("columns", "name") and not isinstance(value, Proxy):
            self._trace.reads_all_of(table)
            setattr(table.real, name, value)
        elif name == "index" and isinstance(value, Index):
            table.real.index = value._inner.real
        elif table.is_frame and not hasattr(type(table.real), name) and name in table.real.columns:
            self[name] = value
        else:
            self._trace.end(f"no rule handles a write to {name}")

    def __getitem__(self, key: Any) -> "StandIn":
        return apply(self._trace, ".__getitem__", operator.getitem, self, _called(key, self))

    def __setitem__(self, key: Any, value: Any) -> None:
        _assign(self, None, key, value)

    def __delitem__(self, key: Any) -> None:
        _become(self, self.drop(columns=[key]), writes_cells=False)

    def __iter__(self) -> Any:
        if not self._inner.is_frame:
            self._trace.end("it loops over the rows", "use operations on whole columns")
        return iter(self.columns)

    def __len__(self) -> int:
        """Traced code has a ``len`` of its own, so a call from there is ``list`` or its like."""
        if not self._inner.is_frame or IS_TRACED not in sys._getframe(1).f_globals:
            self._trace.end(*_LEAKS["array"])
        return len(self.columns)

    def __contains__(self, label: Any) -> bool:
        return label in (self.columns if self._inner.is_frame else iter(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = f"np.{ufunc.__name__}" + f".{method}" * (method != "__call__")
        if vars(np).get(ufunc.__name__) != ufunc:
            self._trace.unknown(ufunc.__name__)
        out, *_ = kwargs.get("out", [None])
        in_arrays = not any(hasattr(each, "iloc") for each in args)
        if (
            type(out) is StandIn
            and out._inner.is_array
            and in_arrays
            and kwargs.keys() <= {"out", "where"}
        ):
            result = apply(self._trace, name, ufunc, *args)
            out[...] = np.where(kwargs["where"], result, out) if "where" in kwargs else result
            return out
        return apply(self._trace, name, ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".replace("numpy.", "np.", 1)
        return apply(self._trace, name, function, *args, **kwargs)

    def __copy__(self) -> "StandIn":
        return apply(self._trace, "copy.copy", copy.copy, self)

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return apply(self._trace, "copy.deepcopy", copy.deepcopy, self)

    def __round__(self, decimals: int = 0) -> "StandIn":
        return apply(self._trace, ".round", round, self, decimals)


def _called(value: Any, table: StandIn) -> Any:
    """pandas calls a function in place of a key or a condition."""
    return value(table) if callable(value) and not table._inner.is_array else value


def _attribute(table: StandIn, path: str) -> Any:
    trace, name = table._trace, f".{path}"
    if name in PROPERTIES:
        return apply(trace, name, operator.attrgetter(path), table)
    if name not in RULES and not callable(operator.attrgetter(path)(table._inner.real)):
        trace.unknown(name)

    def method(*args: Any, inplace: bool = False, **kwargs: Any) -> StandIn | None:
        if path in ("where", "mask"):
            args = tuple(_called(each, table) for each in args)
        result = apply(trace, name, _method(path), table, *args, **kwargs)
        if not inplace:
            return result
        _become(table, result, writes_cells=path not in ("drop", "rename", "reset_index"))
        return (
            result
            if path in ("fillna", "replace", "clip", "where", "mask") and _returns_itself(table)
            else None
        )

    return method


def _returns_itself(table: StandIn) -> bool:
    """From 3.0 on, pandas gives the table that it changed in place."""
    return table._inner.real.iloc[:0].copy().clip(inplace=True) is not None


def _become(table: StandIn, result: StandIn, writes_cells: bool) -> None:
    own, new = table._inner, result._inner
    if writes_cells:
        writes.outdate(own, list(table._trace.tables))
    own.real, own.columns = new.real, new.columns


def _assign(table: StandIn, accessor: str | None, key: Any, value: Any) -> None:
    if accessor and isinstance(key, tuple) and isinstance(key[-1], slice):
        table._trace.reads_all_of(table._inner)
    trace, name = table._trace, f".{accessor}" * bool(accessor) + ".__setitem__"
    arguments = inner((table, key, value))
    with trace.call(name, writes.setter(accessor), *arguments) as call:
        writes.assign(call, *arguments, list(trace.tables))  # type: ignore[call-arg]


def _with_columns(table: StandIn, /, **columns: Any) -> StandIn:
    result: StandIn = table.copy()
    for name, value in columns.items():
        result[name] = _called(value, result)
    return result


def _pop(table: StandIn, item: Any) -> StandIn:
    column = table[item]
    del table[item]
    return column


def _insert(table: StandIn, loc: int, column: Any, value: Any) -> None:
    labels = list(table.columns)
    if column in labels or not 0 <= loc <= len(labels):
        table._trace.end(f"it cannot insert {column!r} there")
    table[column] = value
    _become(table, table[[*labels[:loc], column, *labels[loc:]]], writes_cells=False)


def _get(table: StandIn, key: Any, default: Any = None) -> Any:
    return table[key] if isinstance(key, list) or key in table else default


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "assign": _with_columns,
    "pipe": lambda table, function, /, *args, **kwargs: function(table.copy(), *args, **kwargs),
    "items": lambda table: ((label, table[label]) for label in table),
    "keys": lambda table: table.columns,
    "pop": _pop,
    "insert": _insert,
    "get": _get,
}


def _composite(name: str, table: StandIn, /, *args: Any, **kwargs: Any) -> Any:
    try:
        inspect.signature(_COMPOSITES[name]).bind(table, *args, **kwargs)
    except TypeError as error:
        table._trace.end(f"no rule handles this call of {name}: {error}")
    return _COMPOSITES[name](table, *args, **kwargs)


class Accessor(Proxy):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        table, accessor = self._inner
        if not hasattr(getattr(table._inner.real, accessor), name):
            raise AttributeError(name)
        return _attribute(table, f"{accessor}.{name}")

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("__getitem__")(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _assign(*self._inner, key, value)  # type: ignore[call-arg]


def _add_operators() -> None:
    def binary(word: str, function: Any, mirrored: bool) -> Callable[..., StandIn]:
        return lambda self, other: apply(
            self._trace, f"np.{word}", function, *(self, other)[:: 1 - 2 * mirrored]
        )

    def in_place(forward: Callable[..., StandIn]) -> Callable[..., StandIn]:
        def change(self: StandIn, other: Any) -> StandIn:
            result = forward(self, other)
            if self._inner.is_array and self._inner.mask is None:
                self[...] = result
            else:
                _become(self, result, writes_cells=True)
            return self

        return change

    def unary(word: str, function: Any) -> Callable[..., StandIn]:
        return lambda self: apply(self._trace, f"np.{word}", function, self)

    def leak(reason: str, hint: str) -> Callable[..., NoReturn]:
        return lambda self, *_, **__: self._trace.end(reason, hint)

    for name, word in OPERATORS.items():
        function = getattr(operator, f"__{name}__")
        setattr(StandIn, f"__{name}__", binary(word, function, False))
        if name in ("eq", "ne", "lt", "le", "gt", "ge"):
            continue
        setattr(StandIn, f"__r{name}__", binary(word, function, True))
        setattr(StandIn, f"__i{name}__", in_place(binary(word, function, False)))
    for name, word in {
        "neg": "negative",
        "pos": "positive",
        "abs": "absolute",
        "invert": "invert",
    }.items():
        setattr(StandIn, f"__{name}__", unary(word, getattr(operator, name)))
    for name, (reason, hint) in _LEAKS.items():
        setattr(StandIn, f"__{name}__", leak(reason, hint))
    for name in ("matmul", "rmatmul", "divmod", "rdivmod", "lshift", "rshift"):
        setattr(StandIn, f"__{name}__", leak(f"no rule handles the operator {name}", ""))


_add_operators()
