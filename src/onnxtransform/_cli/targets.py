"""Refuse to write where ``run`` reads, whatever names, links or letter case lead there."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from onnxtransform._cli.formats import format_of
from onnxtransform._core.errors import OnnxTransformError
from onnxtransform._inputs.sources import sources_in
from onnxtransform._platform.paths import may_be_within
from onnxtransform._scorer.table_scorer import TableScorer
from onnxtransform._source.configs import MODEL_LEVELS
from onnxtransform._source.hub import is_on_hub

_BESIDE_A_MODEL = ("*.json", "vocab.txt", "merges.txt")


def check_targets(targets: dict[str, Path], source: Path, model: str) -> None:
    """``targets`` are keyed by what the user calls them."""
    others = {"INPUT": source, "MODEL": Path(model).expanduser()}
    for name, target in targets.items():
        format_of(target)
        for role, other in others.items():
            _refuse_overlap(name, target, role, [other])
        if target.is_dir() or not target.parent.is_dir():
            problem = "is a folder" if target.is_dir() else "is in a folder that does not exist"
            raise OnnxTransformError(f"{str(target)!r} {problem}.", f"check the path of {name}.")
        if target.exists() and not target.is_file():
            raise OnnxTransformError(
                f"{str(target)!r} is a device or a pipe, which {name} would replace.",
                "write to a file.",
            )
        others[name] = target


def check_against_files(targets: dict[str, Path], data: Any, fitted: TableScorer) -> None:
    """Check the targets against the files that are known only once INPUT and MODEL are open."""
    model_files = list(_files_of(fitted))
    for name, target in targets.items():
        if target.exists():
            _refuse_overlap(name, target, "a file of INPUT", map(Path, getattr(data, "files", ())))
            _refuse_overlap(name, target, "a file of MODEL", model_files)


def check_against_background(targets: dict[str, Path], path: Path, data: Any) -> None:
    for name, target in targets.items():
        files = map(Path, getattr(data, "files", ()) if target.exists() else ())
        _refuse_overlap(name, target, "the background", [path, *files])


def check_against_file(targets: dict[str, Path], path: Path, role: str) -> None:
    for name, target in targets.items():
        _refuse_overlap(name, target, role, [path])


def _files_of(fitted: TableScorer) -> Iterator[Path]:
    paths = fitted._bundle.files.paths if fitted._bundle.files else []
    yield from paths
    folders = [folder for path in paths[:1] for folder in path.absolute().parents[:MODEL_LEVELS]]
    for given in (getattr(each, "tokenizer", None) for each in sources_in(fitted.inputs)):
        if isinstance(given, str | os.PathLike) and not is_on_hub(given):
            path = Path(given).expanduser()
            folders.append(path if path.is_dir() else path.parent)
            yield from [path] * path.is_file()
    for folder in folders:
        for pattern in _BESIDE_A_MODEL:
            yield from folder.glob(pattern)


def _refuse_overlap(name: str, target: Path, role: str, others: Iterable[Path]) -> None:
    for other in others:
        if may_be_within(target, other):
            raise OnnxTransformError(
                f"{name} would overwrite or join {role}, {str(other)!r}.",
                "write it somewhere else.",
            )
