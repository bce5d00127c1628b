"""Run a command, and turn a user's mistake into a message."""

import argparse
import contextlib
import dataclasses
import inspect
import json
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from tqdm import tqdm

from onnxtransform._cli.arguments import make_parser
from onnxtransform._cli.formats import format_of
from onnxtransform._cli.hints import with_flags
from onnxtransform._cli.reading import open_input
from onnxtransform._cli.rejects import Rejects
from onnxtransform._cli.writing import write_output
from onnxtransform._core.errors import OnnxTransformError, SchemaError, counted
from onnxtransform._core.report import printable
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._model.compress import compress
from onnxtransform._model.describe import describe
from onnxtransform._platform.console import STOP_SIGNALS, print_any_text
from onnxtransform._platform.paths import may_be_within

_PARAMETERS = list(inspect.signature(OnnxTransformer).parameters)
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    print_any_text()
    flags = make_parser().parse_args(arguments)
    previous = {
        number: signal.signal(number, signal.default_int_handler)
        for number in STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: _say(
                "Warning", with_flags(str(message), _PARAMETERS[1:])
            )
            {"describe": _describe, "run": _run, "compress": _compress}[flags.command](flags)
    except (OnnxTransformError, ImportError) as error:
        _say("Error", with_flags(str(error), _PARAMETERS[1:]))
    except (OSError, pa.ArrowException) as error:
        hint = "check the paths, their permissions, the free space, and that INPUT is complete."
        _say("Error", f"{error}\nHint: {hint}")
    except KeyboardInterrupt:
        _say("Interrupted", "nothing was written.")
        return _INTERRUPTED
    else:
        return 0
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return 1


def _say(kind: str, message: str) -> None:
    tqdm.write(f"{kind}: " + "\n".join(map(printable, message.splitlines())), sys.stderr)


def _describe(flags: argparse.Namespace) -> None:
    info = describe(flags.model)
    plain: dict[str, Any] = {
        field.name: getattr(info, field.name) for field in dataclasses.fields(info)
    }
    print(json.dumps(plain, indent=2, default=str) if flags.json else info)


def _compress(flags: argparse.Namespace) -> None:
    compress(flags.model, flags.destination, weights=flags.weights)


def _run(flags: argparse.Namespace) -> None:
    source, target = Path(flags.input).expanduser(), Path(flags.output).expanduser()
    rejected = flags.rejects and Path(flags.rejects).expanduser()
    _check_target(target, "OUTPUT", {"INPUT": source, "MODEL": Path(flags.model)})
    if rejected:
        _check_target(rejected, "--rejects", {"INPUT": source, "OUTPUT": target})
    parameters = {
        "verbose": sys.stderr.isatty(),
        **{k: v for k, v in vars(flags).items() if k in _PARAMETERS},
    }
    if parameters.get("keep") == ["all"]:
        parameters["keep"] = "all"
    with contextlib.ExitStack() as stack:
        step, rejects = OnnxTransformer(**parameters), rejected and Rejects(rejected.parent, stack)
        try:
            data = open_input(source, flags, stack)
            result = rejects.score(step, data) if rejects else step.transform(data)
        except SchemaError as error:
            if source.is_dir() or format_of(source) != "csv":
                raise
            flags_hint = "If the CSV's columns are misread, pass --separator or --skip-rows."
            raise SchemaError(f"{error} {flags_hint}") from None
        write_output(result, target, flags.escape_formulas)
        if rejects:
            rejects.write(rejected, flags.escape_formulas)
            _say("Rejected", f"{counted(rejects.count, 'row')}, listed in {str(rejected)!r}.")


def _check_target(target: Path, name: str, others: dict[str, Path]) -> None:
    format_of(target)
    if any(may_be_within(target, each.expanduser()) for each in others.values()):
        raise OnnxTransformError(
            f"{name} would overwrite or join {' or '.join(others)}.", "write it somewhere else."
        )
    if target.is_dir() or not target.parent.is_dir():
        problem = "is a folder" if target.is_dir() else "is in a folder that does not exist"
        raise OnnxTransformError(f"{str(target)!r} {problem}.", f"check the path of {name}.")
