"""The commands and their flags."""

import argparse
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from onnxtransform._cli.specs import (
    json_value,
    names_or_json,
    read_classes,
    read_inputs,
    read_outputs,
    unescaped,
)
from onnxtransform._platform.console import print_any_text

_MODEL = (
    "an .onnx file, a model's folder, hf://owner/repo[/file], a model that LightGBM or XGBoost "
    "saved, or an OnnxStream model.txt"
)
_PRETRAINED = "a folder of transformers, sentence-transformers or timm, or hf://owner/repo"
_WEIGHTS = ["float16", "int8", "int4"]

_VARIANT = "of a folder or a repository, such as q4 for model_q4.onnx"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}\nHint: see '{self.prog} --help'.\n")


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, since that takes longer than ``--help``."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(version("onnxtransform"))
        parser.exit()


def read_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    print_any_text()
    return make_parser().parse_args(arguments)


@functools.cache
def parameter_flags() -> dict[str, argparse.Action]:
    """The flags of ``run``, by the parameter of the estimator that each one sets."""
    _add_parameters(parser := argparse.ArgumentParser(add_help=False))
    return {action.dest: action for action in parser._actions}


@functools.cache
def option_flags() -> dict[str, dict[str, argparse.Action]]:
    """The flags that stand for a class, by its name and the option that each one sets."""
    flags = {}
    for name, add_flags in (("Prompt", _add_prompt), ("Generate", _add_generate)):
        add_flags(parser := argparse.ArgumentParser(add_help=False))
        flags[name] = {each.dest: each for each in parser._actions if each.dest != "prompt_file"}
    return flags


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="onnxtransform", description="Run ONNX models on tables.")
    parser.add_argument(
        "--version", action=_Version, nargs=0, help="show program's version number and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, model: str = _MODEL) -> Any:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("model", metavar="MODEL", help=model)
        return added

    describe = command("describe", "list a model's inputs, outputs and metadata")
    describe.add_argument("--variant", metavar="SUFFIX", help=_VARIANT)
    describe.add_argument("--json", action="store_true", help="as JSON, with all inner tensors")

    run = command("run", "score a table, and write the result")
    run.add_argument(
        "input", metavar="INPUT", help="Parquet (a file or a folder), Arrow IPC or CSV"
    )
    run.add_argument(
        "output", metavar="OUTPUT", help="ends in .parquet, .arrow, .arrows, .csv or .tsv"
    )
    run.add_argument(
        "--rejects", metavar="FILE", help="write rows that cannot be scored there, and go on"
    )
    _add_parameters(
        run.add_argument_group("parameters of OnnxTransformer", argument_default=argparse.SUPPRESS)
    )
    _add_prompt(run.add_argument_group("prompts", argument_default=argparse.SUPPRESS))
    _add_generate(run.add_argument_group("generation", argument_default=argparse.SUPPRESS))
    _add_contributions(run.add_argument_group("contributions"))
    _add_csv(run.add_argument_group("CSV"))

    compress = command("compress", "write a copy with float16, int8 or int4 weights")
    compress.add_argument("destination", metavar="DESTINATION")
    compress.add_argument("--weights", required=True, choices=_WEIGHTS)

    convert = command("convert", "turn a pretrained model into a folder with ONNX", _PRETRAINED)
    convert.add_argument("destination", metavar="DESTINATION", help="a new folder")
    convert.add_argument("--weights", choices=_WEIGHTS, help="a smaller type than float32")
    return parser


def _add_parameters(group: Any) -> None:
    def count_or_auto(text: str) -> int | str:
        return text if text == "auto" else int(text)

    def bytes_or_size(text: str) -> int | str:
        return int(text) if text.isdecimal() else text

    add = group.add_argument
    add("--variant", metavar="SUFFIX", help=_VARIANT)
    add(
        "--inputs",
        type=read_inputs,
        metavar="JSON",
        help='such as a,b or {"age": {"columns": "age", "fill": 0}} or {"Text": "review"}',
    )
    add(
        "--outputs",
        type=read_outputs,
        metavar="JSON",
        help='a tensor, or such as {"p": {"tensor": "logits", "apply": "softmax"}}',
    )
    add(
        "--candidates",
        type=read_classes,
        metavar="CLASSES",
        help='classes to choose among, as in OnnxClassifier: a,b or {"a": "its wording", ...}',
    )
    add(
        "--layout", choices=["flat", "nested"], help="a column per element (default), or per output"
    )
    add(
        "--keep",
        type=names_or_json,
        action="extend",
        metavar="COLUMNS",
        help="a,b or a JSON list, or all",
    )
    add("--handle-missing", choices=["error", "propagate"], help="propagate gives such a row nulls")
    add("--batch-size", type=count_or_auto, metavar="ROWS", help="the most rows in one run")
    add("--mix-rows", action="store_true", help="batch a model whose rows change each other")
    add("--backend", choices=["auto", "ort", "stream"])
    add("--memory-limit", type=bytes_or_size, metavar="SIZE", help="for the model, such as 256MiB")
    add("--stream-options", type=json_value, metavar="JSON")
    add("--threads", type=int, metavar="COUNT", help="for the model")
    add("--providers", type=names_or_json, metavar="NAMES", help="a,b or a JSON list")
    add("--fallback-to-cpu", action="store_true", help="if a provider does not load")
    add("--cache", metavar="DIR", help="keep each row's result there, and score no row twice")
    add("--cache-limit", type=bytes_or_size, metavar="SIZE", help="by default 10GiB")
    add("--session-options", type=json_value, metavar="JSON")
    add(
        "--verbose",
        action=argparse.BooleanOptionalAction,
        help="show progress (default: on a terminal)",
    )


def _add_prompt(group: Any) -> None:
    add, add_either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add_either(
        "--prompt",
        dest="template",
        type=unescaped,
        metavar="TEXT",
        help=r"for a language model; {name} is that column's cell, and \n a line break",
    )
    add_either("--prompt-file", metavar="FILE", help="the same in UTF-8, without escapes")
    add("--system", type=unescaped, metavar="TEXT", help="instructions before each prompt")
    add(
        "--chat",
        action=argparse.BooleanOptionalAction,
        help="apply the model's chat template (default: if it has one)",
    )
    add("--overflow", choices=["error", "truncate"], help="truncate cuts cells that are too long")


def _add_generate(group: Any) -> None:
    add = group.add_argument
    add(
        "--schema",
        metavar="FIELDS",
        help="typed columns, such as product:str,mood:good|bad, or a JSON Schema or its file",
    )
    add("--max-tokens", type=int, metavar="COUNT", help="the most new tokens in a row")
    add("--stop", type=unescaped, action="append", metavar="TEXT", help="end a text before this")
    add("--temperature", type=float, metavar="NUMBER", help="0 (default) takes the likeliest token")
    add("--seed", type=int, metavar="NUMBER", help="for a temperature above 0")


def _add_contributions(group: Any) -> None:
    add = group.add_argument
    add(
        "--contributions",
        action="store_true",
        help="write each column's SHAP value, after any --outputs",
    )
    add("--target", metavar="CLASS", help="the class to explain, or a target's position")
    add("--background", metavar="FILE", help="rows that give covers or means, if MODEL has none")


def _add_csv(group: Any) -> None:
    def character(text: str) -> str:
        if len(found := {"tab": "\t", "\\t": "\t"}.get(text, text)) != 1:
            raise ValueError
        return found

    def count(text: str) -> int:
        if not text.isdecimal():
            raise ValueError
        return int(text)

    add = group.add_argument
    add(
        "--separator",
        type=character,
        metavar="CHARACTER",
        help="of INPUT, or tab (default: detected)",
    )
    add(
        "--skip-rows",
        type=count,
        metavar="COUNT",
        help="lines above the header (default: detected)",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether a line names the columns")
    add("--decimal", choices=[".", ","], default=".", metavar="MARK", help="'.' (default) or ','")
    add("--encoding", metavar="NAME", help="of INPUT, such as cp1252 or utf-16 (default: UTF-8)")
    add(
        "--escape-formulas",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="put ' before text in OUTPUT that a spreadsheet would run (default: on)",
    )
