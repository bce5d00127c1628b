"""Paths, which differ between systems in their form and in which of them name one file."""

import os
import unicodedata
from pathlib import Path, PureWindowsPath
from typing import Any

_NAMES = "__paths__"


def paths_as_text(state: dict[str, Any]) -> dict[str, Any]:
    """Pickle paths as text: only Windows can load a WindowsPath, and never a PosixPath."""
    paths = {name: value.as_posix() for name, value in state.items() if isinstance(value, Path)}
    return {**state, **paths, _NAMES: list(paths)} if paths else state


def with_paths(state: dict[str, Any]) -> dict[str, Any]:
    """Undo ``paths_as_text``."""
    paths = {name: Path(state[name]) for name in state.get(_NAMES, ())}
    return {name: value for name, value in (state | paths).items() if name != _NAMES}


def last_part(path: str | os.PathLike[str]) -> str:
    """The name after the last slash or backslash."""
    return PureWindowsPath(os.fspath(path)).name


def is_foreign(path: str | os.PathLike[str]) -> bool:
    """Whether the path starts at a drive or a share, on a system that takes it for relative."""
    return PureWindowsPath(os.fspath(path)).is_absolute() and not os.path.isabs(path)


def may_be_within(path: Path, other: Path) -> bool:
    """Whether ``path`` is ``other`` or lies in it. A file system may ignore case and Unicode form.

    So names that differ only in those count as equal, if there is no file yet to tell by.
    """
    path, other = path.resolve(), other.resolve()
    if os.path.exists(other):
        return any(_is_same_file(each, other) for each in (path, *path.parents))
    names = {unicodedata.normalize("NFC", each.name).casefold() for each in (path, other)}
    return len(names) == 1 and _is_same_file(path.parent, other.parent)


def _is_same_file(path: Path, other: Path) -> bool:
    return os.path.exists(path) and os.path.exists(other) and path.samefile(other)
