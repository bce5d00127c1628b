"""The signals and the text streams of a command."""

import io
import os
import signal
import sys

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [each for each in signal.Signals if each.name in _STOP_NAMES]
"""Those by which a user, or a terminal that closes, ends a command."""


def print_any_text() -> None:
    """What a stream's encoding lacks is escaped.

    On Windows, redirected output would be in a code page of 256 characters, so it is made UTF-8.
    """
    in_code_page = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding="utf-8" if in_code_page else None, errors="backslashreplace"
            )
