"""The builtins that ask what an object is. They answer for what a proxy stands for."""

from collections.abc import Callable
from typing import Any

from onnxtransform._export.tracing.proxies import Count, Index, Proxy, inner
from onnxtransform._export.tracing.stand_ins import StandIn


def questions(of: Callable[[Any], Any]) -> dict[str, Any]:
    """``of`` gives what the code gets for a value from outside."""
    return {
        "type": _Type(of),
        "isinstance": lambda value, kinds: isinstance(_real(value), inner(kinds)),
        "issubclass": lambda kind, kinds: issubclass(_real(kind), inner(kinds)),
        "callable": lambda value: callable(_real(value)),
        "hasattr": lambda value, name: hasattr(_real(value) if name[:2] == "__" else value, name),
    }


def _real(value: Any) -> Any:
    if type(value) is Index:
        value._refuse()
    if type(value) is Count:
        return 1
    if type(value) is StandIn:
        return value._inner.real
    return value._inner if isinstance(value, Proxy) else value


class _Type:
    """``type``, which gives the very object that the code gets under the class's own name."""

    def __init__(self, of: Callable[[Any], Any]) -> None:
        self._of = of

    def __call__(self, value: Any) -> Any:
        return self._of(type(_real(value)))

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, type)
