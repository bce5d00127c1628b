"""Write a file so that it is either complete or as it was."""

import contextlib
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_WAIT_SECONDS = (0.01, 0.1, 1)  # on Windows, a virus scanner holds a new file for a moment


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file beside ``target``, which takes its place if the block ends without an error.

    If it is complete and cannot take that place, it stays, and the error names it.
    """
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with temporary.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.chmod(stat.S_IWRITE)  # Windows deletes no read-only file
        temporary.unlink(missing_ok=True)
        raise
    for seconds in _WAIT_SECONDS:
        with contextlib.suppress(PermissionError):
            os.replace(temporary, target)
            return
        time.sleep(seconds)
    raise PermissionError(
        f"{str(target)!r} cannot be replaced, since it is protected or another program has it "
        f"open. The complete result is in {str(temporary)!r}."
    )
