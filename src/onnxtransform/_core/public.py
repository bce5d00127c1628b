"""Decorators for the classes and functions that users import from the package itself."""

import inspect
import string
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def public(named: T) -> T:
    """Make pickles and tracebacks name the package, so the private modules stay free to move."""
    named.__module__ = "onnxtransform"
    return named


def with_doc_parts(**parts: str) -> Callable[[T], T]:
    """Replace each ``$name`` in the docstring with text that several docstrings share."""

    def fill(named: T) -> T:
        if named.__doc__:  # python -OO strips docstrings
            template = string.Template(inspect.cleandoc(named.__doc__) + "\n")
            named.__doc__ = template.substitute({k: text.strip() for k, text in parts.items()})
        return named

    return fill
