"""Make an entry of ``outputs`` of ``--contributions``, and open the files of backgrounds."""

import argparse
import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from onnxtransform._cli.hidden_modules import allow_pandas_for
from onnxtransform._cli.reading import open_input
from onnxtransform._cli.targets import check_against_background
from onnxtransform._core.errors import OnnxTransformError, renumber, short
from onnxtransform._tasks.contributions.spec import (
    NAME,
    Contributions,
    contributions_in,
    with_each_replaced,
)


def outputs_of(
    flags: argparse.Namespace, targets: dict[str, Path], stack: contextlib.ExitStack
) -> Any:
    """Give the ``outputs`` parameter. ``targets`` are the files that the command will write."""
    outputs, own = getattr(flags, "outputs", None), Contributions(flags.target, flags.background)
    if flags.contributions:
        outputs = _beside(outputs, own)
    elif own != Contributions():
        raise OnnxTransformError(
            "--target and --background are options of --contributions.",
            "add --contributions, or give them inside --outputs, as in "
            '{"Contributions": {"target": "yes", "background": "train.csv"}}.',
        )

    def opened(_: str, spec: Contributions) -> Contributions:
        if spec.background is None:
            return spec
        return dataclasses.replace(spec, background=_open(spec.background, flags, targets, stack))

    return with_each_replaced(outputs, opened)


def _beside(outputs: Any, spec: Contributions) -> Any:
    if contributions_in(outputs) or (isinstance(outputs, dict) and NAME in outputs):
        raise OnnxTransformError("--outputs has contributions already.", "drop --contributions.")
    if isinstance(outputs, dict):
        return {**outputs, NAME: spec}
    return [*(outputs if isinstance(outputs, list) else [outputs] if outputs else []), spec]


def _open(
    file: Any, flags: argparse.Namespace, targets: dict[str, Path], stack: contextlib.ExitStack
) -> Any:
    """It is read with the flags for CSV that INPUT has. None of its rows is set aside."""
    if not isinstance(file, str) or not file or not (path := Path(file).expanduser()).exists():
        raise OnnxTransformError(
            f"There is no file {short(file)} for the background.", "check its path."
        )
    try:
        data = open_input(path, argparse.Namespace(**{**vars(flags), "rejects": None}), stack)
    except OnnxTransformError as error:
        error.cause = "The background cannot be used. " + error.cause
        renumber(error, 0, "the background")
        raise
    check_against_background(targets, path, data)
    allow_pandas_for(data.schema)
    return data
