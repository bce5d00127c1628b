"""Run a copy of the user's code, which reaches the world only through a closed list.

``pd.concat`` and its like do not ask their arguments what to do, and patching pandas would reach
other threads. So each function is copied, with globals that give a proxy for each library and a
copy of each container. The same proxies keep the clock and random numbers out.
"""

import builtins
import collections
import copy
import datetime
import dis
import enum
import functools
import inspect
import itertools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxtransform._export.tracing.libraries import Outside, is_library
from onnxtransform._export.tracing.protocols import with_protocols
from onnxtransform._export.tracing.proxies import Count, Index, Proxy
from onnxtransform._export.tracing.questions import questions
from onnxtransform._export.tracing.stand_ins import StandIn
from onnxtransform._export.tracing.times import CLOCK, PASS_THE_DATE
from onnxtransform._export.tracing.trace import IS_TRACED, Trace, line_at
from onnxtransform._export.tracing.values import RowCount

_KEEPS_STATE = "it changes state that outlives the call, on which later results may depend"
_IMMUTABLE = (
    *(type(None), type(...), int, float, complex, str, bytes, range, slice, enum.Enum),
    *(np.generic, np.dtype, np.ufunc, re.Pattern, datetime.date, datetime.time, datetime.timedelta),
    datetime.tzinfo,
)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_CLOCKS = ("now", "today", "utcnow")
_IMPURE = ("open", "input", "eval", "exec", "globals", "id", "hash", "breakpoint")


class Isolation:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, _Globals] = {}
        self._watched: list[Callable[[], bool]] = []
        own = {"len": self._length, "super": self._super, "print": _nothing, **questions(self.of)}
        refused = {name: functools.partial(self._refuse, name) for name in _IMPURE}
        self.builtins = vars(builtins) | own | refused | {"__import__": self._import}

    def of(self, value: Any) -> Any:
        """What the copied code gets for a value from outside."""
        if isinstance(value, (Proxy, *_IMMUTABLE)):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, self._copy(value)
        return self._copies[id(value)][1]

    def require_unchanged(self) -> None:
        if not all(is_unchanged() for is_unchanged in self._watched):
            self.trace.end(_KEEPS_STATE)

    def _copy(self, value: Any) -> Any:
        kind, library = type(value), type(value).__module__.partition(".")[0]
        if kind in (list, set, *_DICTS):
            return self._container(value)
        if kind is frozenset:
            return value if self._are_plain(value) else frozenset(map(self.of, value))
        if isinstance(value, tuple):
            items = [self.of(each) for each in value]
            return kind(*items) if hasattr(kind, "_fields") else tuple(items)
        if isinstance(value, np.ndarray):
            frozen = value.copy()
            frozen.flags.writeable = False
            return frozen
        if library == "pandas" and hasattr(value, "equals"):
            table = value.copy()
            self._watched.append(lambda: bool(table.equals(value)))
            return table
        if library == "pandas" and not callable(value):  # a type, an offset or a null
            return value
        if kind is functools.partial:
            return functools.partial(
                self.of(value.func), *self.of(value.args), **self.of(value.keywords)
            )
        if kind is types.MethodType and not is_library(value.__func__):
            return types.MethodType(self.of(value.__func__), self.of(value.__self__))
        if kind is types.FunctionType:
            return self._function(value)
        if is_library(value) and kind is not types.SimpleNamespace:
            return Outside.of(self.trace, value, self.of)
        return with_protocols(_Object, value)(self, value)

    def _are_plain(self, items: Any) -> bool:
        """A set of such items need not be built anew, which could change its order."""
        return all(self.of(each) is each for each in items)

    def _container(self, value: Any) -> Any:
        own = copy.copy(value)
        if is_dict := isinstance(value, dict):
            own.clear()
            own.update({self.of(key): self.of(each) for key, each in value.items()})
        elif not self._are_plain(value):
            own = type(value)(map(self.of, value))
        if default := self.of(getattr(own, "default_factory", None)):
            own.default_factory = default

        def state() -> list[Any]:
            return [each for pair in own.items() for each in pair] if is_dict else [*own]

        def is_unchanged() -> bool:
            now = state()
            if default and all(repr(each) == repr(default()) for each in now[len(before) + 1 :: 2]):
                del now[len(before) :]  # a lookup has added these keys
            return [*map(id, now)] == [*map(id, before)]

        before = state()
        self._watched.append(is_unchanged)
        return own

    def _function(self, function: Any) -> Any:
        if function.__globals__.get("__name__") == "sklearn.utils._set_output":
            return self.of(function.__wrapped__)  # it only puts the result into a frame
        if is_library(function):
            return Outside.of(self.trace, function, self.of)
        if id(function.__globals__) not in self._globals:
            self._globals[id(function.__globals__)] = _Globals(self, function.__globals__)
        code, scope = function.__code__, self._globals[id(function.__globals__)]
        cells = tuple(types.CellType() for _ in code.co_freevars)
        own = types.FunctionType(code, scope, function.__name__, None, cells)
        self._copies[id(function)] = function, own  # it may refer to itself
        for name, cell, old in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            if old != types.CellType():
                cell.cell_contents = (
                    old.cell_contents if name == "__class__" else self.of(old.cell_contents)
                )
        own.__defaults__, own.__kwdefaults__ = map(
            self.of, (function.__defaults__, function.__kwdefaults__)
        )
        self._scan(code, set(code.co_freevars))
        return own

    def _scan(self, code: types.CodeType, outer: set[str]) -> None:
        """Find what no proxy sees: a write to an outer name, a class, and a plain date's clock."""
        for each, following in itertools.pairwise(dis.get_instructions(code)):
            line = line_at(code.co_filename, each.positions.lineno or 0 if each.positions else 0)
            if each.opname == "STORE_GLOBAL" or (
                each.opname == "STORE_DEREF" and each.argval in outer
            ):
                self.trace.end(_KEEPS_STATE, line=line)
            is_method = each.opname == "LOAD_METHOD" or (
                each.opname == "LOAD_ATTR" and "NULL|self" in each.argrepr
            )
            # Python calls the method of an imported name as it calls a module's function.
            is_imported = each.opname == "LOAD_GLOBAL" and "NULL" in each.argrepr
            called = following if is_imported and following.opname == "LOAD_ATTR" else None
            if (is_method and each.argval in _CLOCKS) or (called and called.argval in _CLOCKS):
                self.trace.end(CLOCK, PASS_THE_DATE, line)
            is_class = each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval == "__class__"
            if is_class and following.argval not in ("__name__", "__qualname__"):
                self.trace.end("no rule handles __class__", "call type()", line)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._scan(inner, outer & set(inner.co_freevars))

    def _length(self, value: Any) -> Any:
        is_rows = type(value) is Index or (type(value) is StandIn and value._inner.mask is None)
        return Count(self.trace, RowCount()) if is_rows else len(value)

    def _super(self, *given: Any) -> Any:
        frame = sys._getframe(1)
        kind, instance = given or (
            frame.f_locals["__class__"],
            frame.f_locals[frame.f_code.co_varnames[0]],
        )
        return _Super(instance, kind._inner if isinstance(kind, Proxy) else kind)

    def _import(self, *args: Any) -> Any:
        return self.of(builtins.__import__(*args))

    def _refuse(self, name: str, *args: Any, **kwargs: Any) -> None:
        self.trace.unknown(name)


def _nothing(*args: Any, **kwargs: Any) -> None:
    """A graph prints nothing."""


class _Globals(dict[str, Any]):
    """Python asks a subclass of dict for each global name."""

    def __init__(self, isolation: Isolation, real: dict[str, Any]) -> None:
        plain = {name: real.get(name) for name in ("__name__", "__package__", "__spec__")}
        super().__init__(plain, __builtins__=isolation.builtins, **{IS_TRACED: True})
        self._isolation, self._real = isolation, real

    def __missing__(self, name: str) -> Any:
        return self._isolation.of(self._real[name])


class _Object(Proxy):
    """One of the user's own objects, classes or modules. What is written to it stays here."""

    __slots__ = ("_isolation", "_read", "_real", "_written")
    _isolation: Isolation
    _read: set[str]
    _written: dict[str, Any]

    def __init__(self, isolation: Isolation, real: Any) -> None:
        is_shared = isinstance(real, type | types.ModuleType)
        super().__init__(isolation.trace, real if is_shared else copy.copy(real))
        for name, value in (("_isolation", isolation), ("_read", set()), ("_written", {})):
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._inner)

    def __getattr__(self, name: str) -> Any:
        if name in self._written:
            return self._written[name]
        self._read.add(name)
        real, of = self._inner, self._isolation.of
        found = inspect.getattr_static(real, name, None)
        is_own = name in getattr(real, "__dict__", ()) and not isinstance(real, type)
        return of(found) if is_own else _bound(self, found, lambda: getattr(real, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._read and name not in self._written:
            self._trace.end(_KEEPS_STATE)
        self._written[name] = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._inner, type):
            if issubclass(self._inner, BaseException):
                return self._inner(*args, **kwargs)
            self._trace.end(f"no rule handles a new {self._inner.__name__}")
        return self.__getattr__("__call__")(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("__getitem__")(key)


def _bound(proxy: _Object, found: Any, fetch: Callable[[], Any]) -> Any:
    """An attribute of a class, whose own code gets the proxy for ``self``."""
    of, real = proxy._isolation.of, proxy._inner
    code = found.fget if isinstance(found, property) else getattr(found, "func", found)
    code = getattr(code, "__func__", code)
    if not isinstance(code, types.FunctionType) or isinstance(of(code), Proxy):
        return of(fetch())
    if isinstance(found, classmethod):
        return types.MethodType(of(code), proxy if isinstance(real, type) else of(type(real)))
    if isinstance(found, staticmethod) or isinstance(real, type):
        return of(code)
    if isinstance(found, property | functools.cached_property):
        return of(code)(proxy)
    return types.MethodType(of(code), proxy) if found is code else of(fetch())


class _Super:
    def __init__(self, instance: _Object, kind: type) -> None:
        self.__dict__.update(_instance=instance, _kind=kind)

    def __getattr__(self, name: str) -> Any:
        instance, kind = self.__dict__["_instance"], self.__dict__["_kind"]
        classes = type(instance._inner).__mro__
        later = (vars(each) for each in classes[classes.index(kind) + 1 :])
        found = next((each[name] for each in later if name in each), None)
        return _bound(instance, found, lambda: getattr(super(kind, instance._inner), name))
