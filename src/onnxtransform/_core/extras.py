"""Optional dependencies, imported on use."""

import importlib
from typing import Any

from onnxtransform._core.message import command


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which cannot be imported: {error}\nHint: {install_hint(extra)}"
        ) from error


def install_hint(extra: str) -> str:
    install = command("pip", "install", f".[{extra}]")
    return f"install the extra 'onnxtransform[{extra}]'. In a clone: {install}"
