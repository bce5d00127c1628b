"""The user's folder of the models that were converted by name."""

import os
import re
import shutil
from pathlib import Path, PureWindowsPath
from typing import Any

from onnxtransform._core.errors import ModelError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import InPython, Message, fix
from onnxtransform._source.conversion import folders
from onnxtransform._source.conversion.sources import Source
from onnxtransform._source.hub import SCHEME, HubFile, is_on_hub

_FORMAT = 1
"""A new number has all models converted anew. Old folders stay, for the pickles that use them."""
_HOME = ("onnxtransform", "converted")
_ENTRY = re.compile(r".+-(?P<key>[0-9a-f]{40})-\d+")


def converted(model: str | os.PathLike[str]) -> Path:
    """Give the folder with the conversion of a model that has no ONNX file. It is made once."""
    source = Source.of(model)
    subject = f"{os.fspath(model)!r} has no ONNX file. It"
    if not source.remote:
        source.check(subject)
    key, label = source.key(), source.remote.repo.replace("/", "--") if source.remote else "local"
    folder = _home() / f"{label}-{key}-{_FORMAT}"
    if folders.is_conversion(folder, key, None):
        return folder
    source.check(subject)
    folders.check_libraries(subject)
    with folders.writing_to(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.parent.chmod(0o700)  # a model may be private
        with import_extra("filelock", "convert").FileLock(folder.with_name(f".{key}.lock")):
            if not folders.is_conversion(folder, key, None):
                shutil.rmtree(folder, ignore_errors=True)
                folders.write_conversion(source, key, folder, None)
    return folder


def _home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", *_HOME).absolute()


def cache_key(path: str | None, source: Any) -> str | None:
    """Give the commit or hash, if ``source`` led to a file in any machine's cache."""
    if not path or not isinstance(source, str | os.PathLike):
        return None
    folder = PureWindowsPath(path).parent  # which reads both kinds of separator
    entry = _ENTRY.fullmatch(folder.name) if folder.parent.parts[-2:] == _HOME else None
    is_own_path = folder.name in PureWindowsPath(os.fspath(source)).parts
    return entry["key"] if entry and not is_own_path else None


def found_again(path: str, source: Any) -> str:
    """Give this machine's file for the one at ``path``, to which ``source`` once led."""
    if not (key := cache_key(path, source)) or folders.is_conversion(Path(path).parent, key, None):
        return path
    written = PureWindowsPath(path)
    if not folders.is_conversion(folder := _home() / written.parent.name, key, None):
        if is_on_hub(source):
            source = f"{SCHEME}{HubFile.parse(source, written.name).repo}@{key}"
        try:
            if Source.of(source).key() != key:
                raise ModelError(f"{os.fspath(source)!r} has changed since.")
            folder = converted(source)
        except ModelError as error:
            raise not_as_fitted(path, error.cause, error.hint) from error
    return str(folder / written.name)


def not_as_fitted(path: str, reason: Message | str, first_hint: Message | str = "") -> ModelError:
    name = PureWindowsPath(path).parent.name
    hint = Message(
        f"copy the folder {name!r} from the cache of ",
        f"the machine that fitted it, to be {str(_home() / name)!r}",
        InPython(Message(", or pickle it there with ", fix(embed_model=True), ", or fit again")),
        ".",
    )
    return ModelError(
        "The conversion that this estimator was fitted with is not on this machine. " + reason,
        first_hint + "\nOr " + hint if first_hint else hint,
    )
