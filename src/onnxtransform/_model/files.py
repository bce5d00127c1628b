"""The files that make up a model: a folder on disk or on the hub, or bytes in memory."""

import contextlib
import copy
import hashlib
import os
import posixpath
import threading
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Protocol

from onnxtransform import _native
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import ModelError
from onnxtransform._core.message import InPython
from onnxtransform._platform.paths import is_foreign

# An open file outlives its deletion or replacement, but a process has only so many descriptors.
_MOST_OPEN_FILES = 64


class Remote(Protocol):
    """The main file's address in a repository, from which the others can be fetched."""

    def fetch_neighbour(self, location: str, *, must_exist: bool) -> None: ...


class ModelFiles:
    """A main file, and the others that it names by their paths relative to its folder."""

    def __init__(self, main: str, folder: Path | None, contents: dict[str, bytes]) -> None:
        self.main = main
        self._folder = folder
        self._contents = contents
        self._opened: dict[str, _native.File] = {}
        self._remote: Remote | None = None
        self._status_times: list[int] = []
        """The status times of the opened files, when their contents were last known."""
        self._checked_reads = 0

    @classmethod
    def at(cls, path: str | os.PathLike[str], remote: Remote | None = None) -> "ModelFiles":
        # Not resolved: in a Hugging Face cache each file is a link, and only the links' folder
        # holds the other files under their names.
        absolute = Path(path).expanduser().absolute()
        if not os.path.isfile(absolute):
            problem = "is a folder" if os.path.isdir(absolute) else "does not exist"
            shown = os.fspath(path if is_foreign(path) else absolute)
            raise ModelError(
                f"The model file {shown!r} {problem}.",
                "pass the path of an .onnx file or its folder, or hf://owner/repo[/file] for the "
                "hub."
                + InPython(
                    " If a fitted estimator's model has moved, call set_params(model=new_path)."
                ),
            )
        files = cls(absolute.name, absolute.parent, {})
        files._remote = remote
        return files

    def with_main(self, location: str) -> "ModelFiles":
        """Give the files of another graph in the folder. Whatever it opens counts here too."""
        if location == self.main:
            return self
        self.open(location)
        other = copy.copy(self)
        other.main = location
        return other

    def __str__(self) -> str:
        return repr(self.path or self.main) if self.main else "given as bytes"

    @property
    def path(self) -> str | None:
        """What finds these very files again: an absolute path, or an address with a commit."""
        return None if self._folder is None else str(self._remote or self._folder / self.main)

    @property
    def opened(self) -> list[_native.File]:
        return list(self._opened.values())

    @property
    def size(self) -> int:
        """The total size of the opened files."""
        return sum(file.size for file in self.opened)

    @property
    def paths(self) -> list[Path]:
        """The paths of the opened files."""
        return [self._folder / name for name in self._opened] if self._folder else []

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        return _in_use(self.opened)

    def exists(self, location: str) -> bool:
        if self._folder is None:
            return location in self._contents
        if self._remote and not os.path.isfile(self._folder / location):
            self._remote.fetch_neighbour(location, must_exist=False)
        return os.path.isfile(self._folder / location)

    def open(self, location: str) -> _native.File:
        name = location if location == self.main else posixpath.normpath(location)
        if name not in self._opened:
            self._opened[name] = self._open(name)
            self._status_times.append(self._opened[name].status_time())
        return self._opened[name]

    def _open(self, name: str) -> _native.File:
        if name in self._contents:
            return _native.File.of_bytes(self._contents[name])
        if self._folder is None:
            raise ModelError(
                f"The model keeps weights in the file {name!r}, but was given without a folder.",
                "pass the path of the model file, so that its external data can be found.",
            )
        path = self._folder / name
        if name != self.main and not self._is_inside(name, path):
            raise ModelError(
                f"The model {self} names the file {name!r}, which is outside its folder.",
                "save the model again with its external data beside it.",
            )
        if self._remote and not os.path.isfile(path):
            self._remote.fetch_neighbour(name, must_exist=True)
        return _native.File.open(os.fsencode(path), len(self._opened) < _MOST_OPEN_FILES)

    def _is_inside(self, name: str, path: Path) -> bool:
        """Links may lead into the model's folder, or into the one where its main file really is."""
        assert self._folder is not None
        written = PureWindowsPath(name)  # which reads both kinds of separator
        if written.anchor or ".." in written.parts or "\0" in name:
            return False
        real = Path(os.path.realpath(path))
        homes = (
            os.path.realpath(self._folder),
            Path(os.path.realpath(self._folder / self.main)).parent,
        )
        return any(real.is_relative_to(home) for home in homes)

    def changed(self, fingerprint: str | None) -> bool:
        """Whether the opened files were written to, even by a copy that kept size and time.

        On Windows a file that a writer has open counts as written to, since its times may lag.
        """
        if any(file.changed() for file in self.opened):
            return True
        times = [file.status_time() for file in self.opened]
        if times != self._status_times and fingerprint:
            if self.fingerprint() != fingerprint:
                return True
            self._status_times = times
        return False

    def check_reads(self, fingerprint: str | None) -> None:
        """Raise if the files have changed, and were read since the last check."""
        if self._folder is None:
            return
        reads = sum([file.bytes_read for file in self._opened.values()])
        if reads != self._checked_reads and self.changed(fingerprint):
            raise ModelError(
                f"The model {self} was overwritten while in use.",
                "restore it, or " + InPython("fit", on_command_line="run") + " again.",
            )
        self._checked_reads = reads

    def contents(self) -> dict[str, bytes]:
        """Every file that was opened, whole."""
        return self._contents or {
            name: file.read(0, file.size) for name, file in self._opened.items()
        }

    def fingerprint(self, abandoned: threading.Event | None = None) -> str:
        """SHA-256 of the opened files' sizes and bytes, the main file first and then by name."""
        digest = hashlib.sha256()
        buffer = _native.pages(MIB)
        for name in sorted(self._opened, key=lambda name: (name != self.main, name)):
            file = self._opened[name]
            digest.update(file.size.to_bytes(8, "little"))
            with _in_use([file]):
                for offset in range(0, file.size, MIB):
                    if abandoned and abandoned.is_set():
                        return ""
                    part = buffer[: file.size - offset]
                    file.read_into(offset, part)
                    digest.update(part.data)
        return digest.hexdigest()


@contextlib.contextmanager
def _in_use(files: list[_native.File]) -> Iterator[None]:
    """On Windows a file stays open only for this long, since it cannot be replaced while it is."""
    for file in files:
        file.begin_use()
    try:
        yield
    finally:
        for file in files:
            file.end_use()
