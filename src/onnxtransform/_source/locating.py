"""Find the files that a ``model`` parameter stands for."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.message import InPython, Parameter
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.in_memory import InMemory, as_files
from onnxtransform._source import configs
from onnxtransform._source.conversion.cache import converted
from onnxtransform._source.hub import HubFile, is_on_hub
from onnxtransform._source.variants import (
    VARIANT,
    check_variant,
    main_file,
    onnx_files,
    usual_names,
)

ModelSource = str | os.PathLike[str] | InMemory
_ONNXSTREAM = "model.txt"


def locate(source: ModelSource, variant: str | None = None) -> ModelFiles:
    check_variant(variant)
    if isinstance(source, str | os.PathLike) and names_a_model(source):
        source = model_file(source, variant)
    elif variant:
        what = repr(str(source)) if isinstance(source, str | os.PathLike) else "a model in memory"
        raise ModelError(
            VARIANT + " chooses among the files of a folder or a repository, but "
            f"{what} is neither.",
            "pass the model's folder or hf://owner/repo, or leave out " + VARIANT + ".",
        )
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


def is_at_hand(source: Any) -> bool:
    """Whether it is sure to open with neither a download nor a conversion."""
    if is_on_hub(source):
        return False
    if not names_a_model(source):
        return True
    folder = Path(source).expanduser()
    return bool(_onnx_files_in(folder)) or _is_onnxstream(folder / _ONNXSTREAM)


def model_file(source: str | os.PathLike[str], variant: str | None = None) -> str:
    """Find the path or the address of the file that a folder or a repository stands for."""
    if is_on_hub(source):
        return _on_hub(str(source), variant)
    folder = Path(source).expanduser().absolute()
    subject = f"{str(folder)!r} is a folder that"
    if files := _onnx_files_in(folder):
        return str(folder / main_file(files, variant, subject))
    _check_no_variant(variant, subject)
    if _is_onnxstream(path := folder / _ONNXSTREAM):
        return str(path)
    return model_file(converted(source))


def _onnx_files_in(folder: Path) -> list[PurePosixPath]:
    found = [each for pattern in ("*", "*/*") for each in folder.glob(pattern) if each.is_file()]
    return onnx_files(each.relative_to(folder).as_posix() for each in found)


def _on_hub(address: str, variant: str | None) -> str:
    usual = usual_names(variant)
    repository = HubFile.parse(address, usual[0])

    def at(name: str) -> str:
        return str(repository._replace(name=name))

    for name in usual:  # this needs no list of files, which may not be there offline
        if (repository.download_any([name]) / name).is_file():
            return at(name)
    if files := onnx_files(repository.listed()):
        return at(main_file(files, variant, address))
    _check_no_variant(variant, address)
    return model_file(converted(address))


def _check_no_variant(variant: str | None, subject: str) -> None:
    if variant:
        raise ModelError(
            f"{subject} has no ONNX file, and so no variant {variant!r}.",
            "leave out " + VARIANT + ". For smaller weights, convert the model into a folder, "
            "with " + InPython("weights='int8' or 'int4'", "--weights int8 or int4") + ".",
        )


def _is_onnxstream(path: Path) -> bool:
    """LightGBM's files often have the same name."""
    if not path.is_file():
        return False
    return configs.read_file(path, lambda data: b"*input:" in data.partition(b"\n")[0])
