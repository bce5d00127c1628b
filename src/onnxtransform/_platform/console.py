"""The signals, the text streams, the environment and the arguments of a command."""

import io
import os
import re
import shlex
import signal
import sys

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [each for each in signal.Signals if each.name in _STOP_NAMES]
"""A user, or a terminal that closes, ends a command with one of these."""


def print_any_text() -> None:
    """Make the standard streams escape any character that their encoding lacks.

    On Windows, redirected output would be in a code page of 256 characters, so it is made UTF-8.
    """
    in_code_page = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding="utf-8" if in_code_page else None, errors="backslashreplace"
            )


def share_the_heap_with_arrow() -> None:
    """Call this before Arrow is imported. Its own allocator holds on to as much as 40 MiB more."""
    if sys.platform == "linux":  # where the C library's allocator is as fast for it
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def shell_quoted(argument: str) -> str:
    """Quote for a POSIX shell, or on Windows for cmd.exe, which knows no single quotes."""
    quoted = shlex.quote(argument)
    if sys.platform != "win32" or quoted == argument:
        return quoted
    # A doubled quote keeps cmd.exe inside the quotes, where & | < > mean nothing to it.
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", argument) + '"'
