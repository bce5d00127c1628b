"""Write a converted folder whole or not at all, and recognise one later."""

import contextlib
import importlib.util
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxtransform._core.errors import ModelError
from onnxtransform._core.extras import import_extra, install_hint
from onnxtransform._source.conversion import child
from onnxtransform._source.conversion.sources import Source
from onnxtransform._source.places import CONVERSION

LIBRARIES = ("torch", "transformers", "onnxscript", "filelock")
_PART_START, _PART_END = ".converting-", ".part"
_INNER, _LOCK = "model", "lock"
_STAGES = 4  # downloading, loading, and exporting and checking a graph


def check_libraries(subject: str) -> None:
    """They are only looked up, since importing them takes many seconds and much memory."""
    if lacking := [name for name in LIBRARIES if not importlib.util.find_spec(name)]:
        raise ModelError(
            f"{subject} can be converted, but that needs {lacking[0]}.", install_hint("convert")
        )


def is_conversion(folder: Path, key: str, weights: str | None) -> bool:
    """Whether it was made from these files and is whole. A cleaner may have deleted some of it."""
    try:
        record = json.loads((folder / CONVERSION).read_bytes())
        sizes = {name: (folder / name).stat().st_size for name in record["files"]}
        return (record["key"], record["weights"], record["files"]) == (key, weights, sizes)
    except (OSError, LookupError, TypeError, ValueError):
        return False


@contextlib.contextmanager
def writing_to(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise child.unwritable(str(target), error) from None


def write_conversion(source: Source, key: str, target: Path, weights: str | None) -> None:
    """``target`` is at most an empty folder, or else it is left as it is and this fails."""
    with writing_to(target), _part_beside(target) as folder, _progress(source) as report:
        report("downloading" if source.remote else "reading")
        source.fetch()
        result = child.run_child(child.Order(source.root, folder, weights), source.name, report)
        if source.key() != key:
            raise ModelError(
                f"{source.name!r} changed while it was converted.", "wait until it is saved."
            )
        origin = {"source": source.name if source.remote else None, "key": key, "weights": weights}
        _seal(folder, origin | result)
        try:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, folder)  # an empty destination may be private
                target.rmdir()  # Windows renames nothing onto a folder
            folder.rename(target)
        except OSError:
            if not is_conversion(target, key, weights):  # or another process was first
                raise


def _seal(folder: Path, record: dict[str, Any]) -> None:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}
    (folder / CONVERSION).write_text(json.dumps({**record, "files": sizes}, indent=2))
    for path in (*paths, folder / CONVERSION):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextlib.contextmanager
def _part_beside(target: Path) -> Iterator[Path]:
    """A part is locked while it is in use, which tells it from one whose processes were killed."""
    locks = import_extra("filelock", "convert")
    target.parent.mkdir(parents=True, exist_ok=True)
    for inner in list(target.parent.glob(f"{_PART_START}*{_PART_END}/{_INNER}")):
        with contextlib.suppress(OSError):
            with locks.FileLock(inner.with_name(_LOCK), timeout=0):
                shutil.rmtree(inner)
            shutil.rmtree(inner.parent)
    with (
        tempfile.TemporaryDirectory(_PART_END, _PART_START, target.parent) as part,
        locks.FileLock(Path(part, _LOCK)),
    ):
        Path(part, _INNER).mkdir()
        yield Path(part, _INNER)


@contextlib.contextmanager
def _progress(source: Source) -> Iterator[child.Report]:
    from tqdm import tqdm

    name = source.remote.repo if source.remote else source.root.name
    form = "{desc}: {bar:16}| {elapsed}{postfix}"
    with tqdm(desc=f"Converting {name}", total=_STAGES, bar_format=form) as bar:
        begun: list[str] = []

        def report(stage: str) -> None:
            bar.n, bar.total = len(begun), max(_STAGES, len(begun) + 1)
            begun.append(stage)
            bar.set_postfix_str(stage)

        yield report
        bar.n = bar.total
        bar.set_postfix_str("done", refresh=False)
