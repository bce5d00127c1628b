"""Python's operators on a proxy for an object, which give the object's own answer or end the trace.

A default answer, or a TypeError that the code catches, would send the trace down another branch.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from onnxtransform._export.tracing.proxies import Proxy, inner
from onnxtransform._export.tracing.values import RowCount, RowIndex, Traced, leaves

_OF_ALL: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (bool, format, hash, repr, str)},
    **{each.__name__: each for each in (operator.eq, operator.ne)},
}
_ANSWERED: dict[str, Callable[..., Any]] = _OF_ALL | {"len": len, "contains": operator.contains}
_BINARY = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_OTHERS = (
    *"len contains iter next reversed setitem delitem enter exit lt le gt ge".split(),  # noqa: SIM905
    *"int float complex index round floor ceil trunc abs neg pos invert".split(),  # noqa: SIM905
    *(prefix + name for name in _BINARY for prefix in ("", "r", "i")),
)


def with_protocols(base: type, real: Any) -> Any:
    """The subclass with those operators that the object has, and that ``base`` does not define."""
    own = {name for kind in type(real).__mro__ for name in vars(kind)} - vars(base).keys()
    return _subclass(base, tuple(name for name in _OTHERS if f"__{name}__" in own))


@functools.cache
def _subclass(base: type, names: tuple[str, ...]) -> Any:
    methods = {f"__{name}__": _method(name) for name in (*_OF_ALL, *names)}
    return type(base.__name__, (base,), {"__slots__": (), **methods})


def _method(name: str) -> Callable[..., Any]:
    def method(proxy: Proxy, *args: Any) -> Any:
        given = inner(args)
        has_rows = any(isinstance(each, Traced | RowCount | RowIndex) for each in leaves(given))
        if has_rows or name not in _ANSWERED:
            proxy._trace.unknown(f"{type(proxy._inner).__name__}.__{name}__")
        return _ANSWERED[name](proxy._inner, *given)

    return method
