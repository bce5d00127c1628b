"""Mark a class or a function that users import from the package itself."""

from typing import TypeVar

T = TypeVar("T")


def public(named: T) -> T:
    """Pickles and tracebacks then name the package, and the private modules stay free to move."""
    named.__module__ = "onnxtransform"
    return named
