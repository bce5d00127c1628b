"""Optional dependencies, imported on use."""

import importlib
from typing import Any

from onnxtransform._core.message import command


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which cannot be imported: {error}\n"
            f"Hint: install the extra 'onnxtransform[{extra}]'. In a clone: "
            + command("pip", "install", f".[{extra}]")
        ) from error
