"""Choose among the ONNX files of a folder or a repository, by their names alone."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from onnxtransform._core.errors import ModelError, listing, short
from onnxtransform._core.message import Message, Parameter, Words, fix
from onnxtransform._source.decoder_files import DECODER, ENCODER, MERGED, decoders_beside

VARIANT = Parameter("variant")
_SEPARATORS = "_.-"
_USUAL_FOLDERS = ("onnx", ".")
_STEM, _VISION_STEM, _TEXT_STEM = "model", "vision_model", "text_model"
_Variants = dict[str | None, list[PurePosixPath]]
"""Each suffix leads to the files that have it. None stands for no suffix."""


def check_variant(variant: Any) -> None:
    if variant is not None and not (isinstance(variant, str) and re.fullmatch(r"[\w.-]+", variant)):
        raise ModelError(
            VARIANT + f"={short(variant)} is not valid.",
            "pass the suffix of a file's name, such as "
            + fix(variant="q4")
            + " for model_q4.onnx.",
        )


def usual_names(variant: str | None) -> list[str]:
    """The first of these that exists is the model, whatever else there is."""
    name = f"{_STEM}_{variant}.onnx" if variant else f"{_STEM}.onnx"
    return [str(PurePosixPath(folder, name)) for folder in _USUAL_FOLDERS]


def onnx_files(names: Iterable[str]) -> list[PurePosixPath]:
    # macOS leaves a file whose name starts with '._' beside each that it copies to another disk.
    paths = (PurePosixPath(name) for name in sorted(names) if name.lower().endswith(".onnx"))
    return [path for path in paths if not path.name.startswith(".") and not path.parts[2:]]


def main_file(files: list[PurePosixPath], variant: str | None, subject: str) -> str:
    """Choose among one or more files. An error's sentence starts with the ``subject``."""
    if usual := next((n for n in usual_names(variant) if PurePosixPath(n) in files), None):
        return usual
    if len(files) == 1 and (not variant or _has_suffix(files[0], variant)):
        return str(files[0])
    variants = _variants(files)
    found = variants.get(variant) or _guessed(files).get(variant, [])
    at_usual = [path for at in _USUAL_FOLDERS for path in found if str(path.parent) == at]
    if at_usual or len(found) == 1:
        return str((at_usual or found)[0])
    suffixes = sorted(filter(None, variants))
    if variant and not found:
        raise _lacks(variant, subject, suffixes, files, has_plain=None in variants or not files[1:])
    choose: Words = ""
    if suffixes and not found:
        choose = "pass " + VARIANT + f" as one of {listing(suffixes, 20)}. Or "
    raise ModelError(
        f"{subject} has several ONNX files: {listing([*map(str, found or files)], 20)}.",
        Message(
            choose,
            "pass the path of one, with the " + Parameter("inputs") + " and ",
            Parameter("outputs") + " that it needs. ",
            "Or put it in a folder as model.onnx, with the JSON files.",
        ),
    )


def _lacks(
    variant: str, subject: str, suffixes: list[str], files: list[PurePosixPath], has_plain: bool
) -> ModelError:
    own = (
        f"Its variants are {listing(suffixes, 20)}"
        if suffixes
        else f"It has only {listing([*map(str, files)], 20)}"
    )
    choices: list[Words] = ["pass one of those"] if suffixes else []
    choices += ["leave out " + VARIANT] if has_plain else []
    first, *others = choices or ["pass the path of a file, and leave out " + VARIANT]
    return ModelError(
        f"{subject} has no variant {variant!r}. {own}.",
        Message(first, *(", or " + each for each in others), "."),
    )


def _has_suffix(path: PurePosixPath, variant: str) -> bool:
    return path.stem.endswith(tuple(separator + variant for separator in _SEPARATORS))


def _variants(files: list[PurePosixPath]) -> _Variants:
    """Two towers have a variant only if both have it. The main file is that for images."""
    towers = {
        suffix: both
        for suffix, paths in _of_stem(files, _VISION_STEM).items()
        if (both := [path for path in paths if _has_text_tower(path, files)])
    }
    return (_of_language_model(files) | towers | _of_stem(files, _STEM)) or _guessed(files)


def _of_language_model(files: list[PurePosixPath]) -> _Variants:
    """With an encoder, that is the main file, and has a variant only if a decoder has it too."""
    if not (encoders := _of_stem(files, ENCODER)):
        unmerged = [path for path in files if not path.name.startswith(MERGED)]
        return _of_stem(unmerged, DECODER) | _of_stem(files, MERGED)

    def has_decoder(path: PurePosixPath) -> bool:
        return bool(decoders_beside(path.name, [f.name for f in files if f.parent == path.parent]))

    return {
        suffix: whole
        for suffix, paths in encoders.items()
        if (whole := [*filter(has_decoder, paths)])
    }


def _guessed(files: list[PurePosixPath]) -> _Variants:
    """Other names are variants of one model if they start with the same words."""
    name = files[0].stem
    ends = [len(name), *(at for at in reversed(range(len(name))) if name[at] in _SEPARATORS)]
    guesses = (_of_stem(files, name[:end]) for end in ends)
    found = next((each for each in guesses if sum(map(len, each.values())) == len(files)), {})
    found.pop(None, None)  # unless a suffix is asked for, the files may as well be several models
    return found


def text_tower_of(name: str) -> str | None:
    """Name the text tower's file, if ``name`` is that of the vision tower."""
    return name.replace(_VISION_STEM, _TEXT_STEM, 1) if name.startswith(_VISION_STEM) else None


def _has_text_tower(vision: PurePosixPath, files: list[PurePosixPath]) -> bool:
    name = text_tower_of(vision.name)
    return name is not None and vision.with_name(name) in files


def _of_stem(files: list[PurePosixPath], stem: str) -> _Variants:
    found: _Variants = {}
    for path in files:
        if match := re.fullmatch(f"{re.escape(stem)}(?:[{_SEPARATORS}](.+))?", path.stem):
            found.setdefault(match[1], []).append(path)
    return found
