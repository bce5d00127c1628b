"""Find the files that a ``model`` parameter stands for."""

import os
from pathlib import Path, PurePath
from typing import Any

from onnxtransform._core.errors import ModelError, listing, short
from onnxtransform._core.message import Message, Parameter
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.in_memory import InMemory, as_files
from onnxtransform._source.conversion.cache import converted
from onnxtransform._source.hub import HubFile, is_on_hub

ModelSource = str | os.PathLike[str] | InMemory
_USUAL = ("onnx/model.onnx", "model.onnx")


def locate(source: ModelSource) -> ModelFiles:
    if isinstance(source, str | os.PathLike) and names_a_model(source):
        source = model_file(source)
    if is_on_hub(source):
        return ModelFiles.at(*HubFile.parse(str(source)).download())
    if isinstance(source, str | os.PathLike):
        return ModelFiles.at(source)
    if isinstance(source, InMemory):
        return ModelFiles("", None, as_files(source))
    raise ModelError(
        Parameter("model") + f"={short(source)} is not a model.",
        "pass a path, an hf:// address, bytes or an onnx.ModelProto. to_onnx(estimator, X) makes "
        "one from a scikit-learn estimator.",
    )


def names_a_model(source: Any) -> bool:
    """Whether it is a folder or a repository, rather than a file."""
    if is_on_hub(source):
        return HubFile.is_repository(source)
    return isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))


def model_file(source: str | os.PathLike[str]) -> str:
    """Find the path or the address of the file that a folder or a repository stands for."""
    if is_on_hub(source):
        repository = HubFile.parse(str(source), _USUAL[0])
        usual = (name for name in _USUAL if (repository.download_any([name]) / name).is_file())
        name = next(usual, None) or _only_one(repository.listed(), str(source))
        return str(repository._replace(name=name)) if name else _converted_file(source)
    folder = Path(source).expanduser().absolute()
    found = [each for pattern in ("*", "*/*") for each in folder.glob(pattern) if each.is_file()]
    names = [each.relative_to(folder).as_posix() for each in found]
    name = next((name for name in _USUAL if name in names), "")
    name = name or _only_one(names, f"{str(folder)!r} is a folder that")
    return str(folder / name) if name else _converted_file(source)


def _converted_file(source: str | os.PathLike[str]) -> str:
    return model_file(converted(source))


def _only_one(names: list[str], subject: str) -> str:
    """The result is empty if there is no ONNX file."""
    # macOS leaves a file whose name starts with '._' beside each that it copies to another disk.
    paths = (PurePath(name) for name in sorted(names) if name.lower().endswith(".onnx"))
    found = [
        path.as_posix() for path in paths if not path.name.startswith(".") and not path.parts[2:]
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise ModelError(
            f"{subject} has several ONNX files: {listing(found, 20)}.",
            Message(
                "pass the path of one, with the " + Parameter("inputs") + " and ",
                Parameter("outputs") + " that it needs. ",
                "Or put it in a folder as model.onnx, with the JSON files.",
            ),
        )
    return ""
