"""Write files so that they are either all complete or all as they were."""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_WAIT_SECONDS = (0.01, 0.1, 1)  # on Windows, a virus scanner holds a new file for a moment
_MOST_NAME_BYTES = 100  # file systems count a name's bytes, and some take only 143


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A new file beside ``target``, which takes its place if the block ends without an error."""
    with replacing_all([target]) as (file,):
        yield file


@contextlib.contextmanager
def replacing_all(
    targets: Sequence[Path], when_complete: Callable[[], None] = lambda: None
) -> Iterator[list[BinaryIO]]:
    """A new file for each target. Either all of them take their places, or none does.

    ``when_complete`` is called just before the first does. If they are complete and one cannot take
    its place, they stay, and the error names them.
    """
    with contextlib.ExitStack() as stack:
        parts: list[Path] = []
        try:
            files = [stack.enter_context(_new_part(target, parts)) for target in targets]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
            when_complete()
            if sys.platform == "win32":  # which renames no open file
                stack.close()
            blocked = _move_all(parts, targets)
        except BaseException:
            with contextlib.suppress(OSError):  # a full disk fails the last flush as well
                stack.close()
            for part in parts:
                _delete(part)
            raise
    if blocked:
        raise PermissionError(
            f"{str(blocked)!r} cannot be replaced, since it is protected or another program has it "
            f"open. The complete result is in {' and '.join(repr(str(each)) for each in parts)}."
        )


def _stem(target: Path) -> str:
    name = os.fsencode(target.name)
    if len(name) <= _MOST_NAME_BYTES:
        return f".{target.name}"
    start = name[:_MOST_NAME_BYTES].decode(errors="ignore")
    return f".{start}{hashlib.sha256(name).hexdigest()[:8]}"


def _beside(target: Path, suffix: str) -> Path:
    return target.with_name(f"{_stem(target)}.{secrets.token_hex(4)}.{suffix}")


@contextlib.contextmanager
def _new_part(target: Path, parts: list[Path]) -> Iterator[BinaryIO]:
    """It is locked while it is open, which tells it from what a killed process has left."""
    _delete_abandoned(target)
    while True:
        parts.append(part := _beside(target, "part"))
        with part.open("xb") as file:
            if sys.platform != "win32":
                with contextlib.suppress(OSError):  # some network drives have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
            if part.exists():
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, part)
                yield file
                return
        parts.pop()  # another process came between the two steps, and took it for abandoned


def _delete_abandoned(target: Path) -> None:
    is_part = re.compile(rf"{re.escape(_stem(target))}\.[0-9a-f]{{8}}\.part").fullmatch
    with contextlib.suppress(OSError):
        for part in map(target.with_name, filter(is_part, os.listdir(target.parent))):
            with contextlib.suppress(OSError):
                if sys.platform == "win32":  # which deletes no open file
                    _delete(part)
                elif part.is_file():
                    with part.open("rb") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        part.unlink()


def _delete(path: Path) -> None:
    if sys.platform == "win32":  # which deletes no read-only file
        with contextlib.suppress(OSError):
            path.chmod(stat.S_IWRITE)
    path.unlink(missing_ok=True)


def _move_all(parts: Sequence[Path], targets: Sequence[Path]) -> Path | None:
    """Returns the target that could not be replaced, if any. All else is then undone."""
    moves, old = [], []
    for part, target in zip(parts, targets, strict=True):
        if target != targets[-1] and target.exists():  # nothing can fail after the last
            old.append(_beside(target, "old"))
            moves.append((target, old[-1], target))
        moves.append((part, target, target))
    with contextlib.ExitStack() as undo:
        for source, destination, target in moves:
            if not _move(source, destination):
                return target
            if target != targets[-1]:
                undo.callback(os.replace, destination, source)
        undo.pop_all()
    for each in old:
        with contextlib.suppress(OSError):
            _delete(each)
    return None


def _move(source: Path, destination: Path) -> bool:
    for seconds in _WAIT_SECONDS:
        with contextlib.suppress(PermissionError):
            os.replace(source, destination)
            return True
        time.sleep(seconds)
    return False
