"""The kinds of input. Each is the ``KIND`` in the ``kind.py`` of its folder."""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxtransform._engine.binding import Binding
    from onnxtransform._inputs.kind import Kind

KINDS = [
    "onnxtransform._inputs.tabular",
    "onnxtransform._inputs.text",
    "onnxtransform._inputs.audio",  # before image, which takes any other preprocessor
    "onnxtransform._inputs.image",
    "onnxtransform._inputs.prompt",
]


def kinds() -> Iterator["Kind"]:
    """Each is imported as it is reached, so a model of plain columns needs none of the others."""
    return (importlib.import_module(f"{package}.kind").KIND for package in KINDS)


def kind_of(source: Any) -> "Kind":
    return next(kind for kind in kinds() if isinstance(source, kind.sources))


def binding_from_plain(plain: dict[str, Any]) -> "Binding":
    """Reverse ``Binding.to_plain``."""
    own = next(each for kind in kinds() for each in kind.bindings if each.kind == plain["kind"])
    return own(**{name: value for name, value in plain.items() if name != "kind"})
