"""Run a command, and turn a user's mistake into a message."""

import argparse
import contextlib
import dataclasses
import json
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from onnxtransform._cli.arguments import parameter_flags, read_arguments
from onnxtransform._cli.contributions import outputs_of
from onnxtransform._cli.formats import format_of
from onnxtransform._cli.generation import with_generation
from onnxtransform._cli.hidden_modules import allow_pandas_for
from onnxtransform._cli.hints import with_flags
from onnxtransform._cli.reading import open_input
from onnxtransform._cli.targets import check_against_files, check_targets
from onnxtransform._cli.unknown_values import AuditedTable
from onnxtransform._cli.writing import write_batches
from onnxtransform._core.errors import (
    OnnxTransformError,
    OnnxTransformWarning,
    SchemaError,
    counted,
)
from onnxtransform._core.message import Words
from onnxtransform._core.report import printable
from onnxtransform._platform.atomic import replacing_all
from onnxtransform._platform.console import STOP_SIGNALS
from onnxtransform._scorer.table_scorer import TableScorer
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.compress import compress
from onnxtransform._source.conversion.convert import convert
from onnxtransform._source.describe import describe
from onnxtransform._tables import LazyTable, read_lazy
from onnxtransform._tasks.registry import task_by_name

if TYPE_CHECKING:
    from onnxtransform._cli.rejects import Rejects

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(read_arguments(arguments))


def execute(flags: argparse.Namespace) -> int:
    previous = {
        number: signal.signal(number, signal.default_int_handler)
        for number in STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: _say("Warning", _words_of(message))
            _COMMANDS[flags.command](flags)
    except (OnnxTransformError, ImportError) as error:
        _say("Error", _words_of(error))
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


def _words_of(problem: Exception | str) -> Words:
    if isinstance(problem, OnnxTransformError | OnnxTransformWarning):
        return problem.message
    return str(problem)


def _say(kind: str, message: Words) -> None:
    text = f"{kind}: " + "\n".join(map(printable, with_flags(message).splitlines()))
    if progress := sys.modules.get("tqdm"):  # a bar may be in the way
        progress.tqdm.write(text, sys.stderr)
    else:
        print(text, file=sys.stderr)


def _describe(flags: argparse.Namespace) -> None:
    info = describe(flags.model, variant=flags.variant)
    plain: dict[str, Any] = {
        field.name: getattr(info, field.name) for field in dataclasses.fields(info)
    }
    print(json.dumps(plain, indent=2, default=str) if flags.json else info)
    if not flags.json:
        with contextlib.suppress(OnnxTransformError):  # the tensors of a refused model still show
            if task := task_by_name(Bundle(flags.model, variant=flags.variant)):
                print(f"Task, by the configuration\n  {task.name}")
                if files := [*task.other_graphs.values()]:
                    print("Other graphs, not shown above", *files, sep="\n  ")


def _compress(flags: argparse.Namespace) -> None:
    compress(flags.model, flags.destination, weights=flags.weights)


def _convert(flags: argparse.Namespace) -> None:
    convert(flags.model, flags.destination, weights=flags.weights)


def _run(flags: argparse.Namespace) -> None:
    source, targets = Path(flags.input).expanduser(), {"OUTPUT": Path(flags.output).expanduser()}
    if flags.rejects:
        targets["--rejects"] = Path(flags.rejects).expanduser()
    check_targets(targets, source, flags.model)
    flags = with_generation(flags, targets)
    with contextlib.ExitStack() as stack:
        rejects = None
        if flags.rejects:
            from onnxtransform._cli.rejects import Rejects

            rejects = Rejects(targets["--rejects"], stack)
        step = _step(flags, outputs_of(flags, targets, stack))
        data = None
        try:
            data = open_input(source, flags, stack)
            allow_pandas_for(data.schema)
            fitted, audited, result = _scored(step, data, rejects)
        except SchemaError as error:
            is_other = data is not None and not _is_about_columns(error)
            if is_other or source.is_dir() or format_of(source) != "csv":
                raise
            flags_hint = "If the CSV's columns are misread, pass --separator or --skip-rows."
            hint = error.hint + " " + flags_hint if error.hint else flags_hint
            raise SchemaError(error.cause, hint, row=error.row, column=error.column) from None
        check_against_files(targets, data, fitted)
        # OUTPUT comes last, and so is replaced in one step.
        paths = [path.resolve() for path in reversed(targets.values())]
        with replacing_all(paths, when_complete=_ignore_interruptions) as files:
            write_batches(result, files[-1], targets["OUTPUT"], flags.escape_formulas)
            if rejects:
                rejects.write(files[0], flags.escape_formulas)
    if report := audited.report():
        _say("Unknown", report)
    if rejects:
        first = " The first: " + rejects.first if rejects.count else ""
        listed = f"listed in {str(targets['--rejects'])!r}"
        _say("Rejected", f"{counted(rejects.count, 'row')}, {listed}." + first)


def _is_about_columns(error: SchemaError) -> bool:
    """Tell whether a column is at fault, or the model did not find those that it needs."""
    unmatched = "No column matches", "Model input", "The table"
    return error.column is not None or str(error.cause).startswith(unmatched)


def _step(flags: argparse.Namespace, outputs: Any) -> TableScorer:
    parameters = {
        "verbose": sys.stderr.isatty(),
        **{k: v for k, v in vars(flags).items() if k in parameter_flags()},
        "outputs": outputs,
    }
    if parameters.get("keep") == ["all"]:
        parameters["keep"] = "all"
    return TableScorer(flags.model, **parameters)


def _scored(
    step: TableScorer, data: Any, rejects: "Rejects | None"
) -> tuple[TableScorer, AuditedTable, Any]:
    """Give the fitted step and its lazy result, of which no row is scored yet."""
    if not rejects:
        fitted = step._stand_in(data)
        audited = AuditedTable(_lazy(data), fitted)
        return fitted, audited, fitted._transform_lazily(audited)
    from onnxtransform._cli.tolerant import fitted_on_sound_rows, score_tolerantly

    fitted = fitted_on_sound_rows(step, lazy := _lazy(data))
    audited = AuditedTable(lazy, fitted)
    return fitted, audited, score_tolerantly(fitted, audited, rejects)


def _lazy(data: Any) -> LazyTable:
    lazy = read_lazy(data)
    assert lazy is not None
    return lazy


def _ignore_interruptions() -> None:
    """The result is complete, and it is too late to say that nothing was written."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


_COMMANDS = {"describe": _describe, "run": _run, "compress": _compress, "convert": _convert}
