"""The entry point of the command's own process, which starts with as few imports as it can."""

from onnxtransform._cli.arguments import read_arguments
from onnxtransform._cli.hidden_modules import hide_unused_modules
from onnxtransform._platform.console import share_the_heap_with_arrow


def start() -> int:
    """``--help`` and a mistyped flag end the process before any large library is imported."""
    hide_unused_modules()
    share_the_heap_with_arrow()
    flags = read_arguments(None)
    from onnxtransform._cli.main import execute

    return execute(flags)
