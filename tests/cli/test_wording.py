"""The command line words a message with its own flags, quoted for the system in use."""

import ast
import dataclasses
import inspect
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import onnxtransform
from onnxtransform import Constant, Image, Input, Output, Text
from onnxtransform._cli.arguments import make_parser, parameter_flags
from onnxtransform._cli.hints import with_flags
from onnxtransform._cli.specs import read_inputs, source_classes
from onnxtransform._core.message import (
    COLUMN,
    InPython,
    Parameter,
    Row,
    fix,
    option,
    spec_call,
)
from onnxtransform._core.report import printable
from onnxtransform._core.spec import Source
from onnxtransform._inputs.image.kind import KIND
from onnxtransform._scorer.table_scorer import TableScorer

NAMES = [
    *(
        "age",
        "net income",
        "a,b",
        "it's",
        'say "hi"',
        "größe 年齢",
        "[x]",
        "-x",
        "a&b|c>d",
        "$HOME",
    ),
    *("ends\\", 'a\\"b', "tab\there", "no\xa0break", " ", ""),
]


def split_as_windows(line):
    """Split as the C runtime does, once cmd.exe has found none of its operators outside quotes."""
    assert not re.search(r"[&|<>^]", "".join(line.split('"')[::2]))
    arguments, current, quoted = [], None, False
    for slashes, quotes, other in re.findall(r'(\\*)("+)|(.)', line):
        if other == " " and not quoted:
            arguments, current = arguments + [current] * (current is not None), None
            continue
        current = (current or "") + other + slashes[: len(slashes) // 2] + '"' * (len(slashes) % 2)
        left = len(quotes) - len(slashes) % 2
        while left:
            if quoted and left > 1:
                current, left = current + '"', left - 2
            else:
                quoted, left = not quoted, left - 1
    return arguments + [current] * (current is not None)


def test_the_windows_splitter_agrees_with_the_c_runtimes_manual():
    assert split_as_windows(r'a\\\b d"e f"g h') == [r"a\\\b", "de fg", "h"]
    assert split_as_windows(r"a\\\"b c d") == [r"a\"b", "c", "d"]
    assert split_as_windows(r'a\\\\"b c" d e') == [r"a\\b c", "d", "e"]
    assert split_as_windows('a"b"" c d') == ['ab" c d']


@pytest.fixture(params=["linux", "win32"])
def pasted(request, monkeypatch):
    """Gives the value that ``run`` reads when a fix is pasted into this system's shell."""

    def paste(message):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", request.param)
            line = printable(with_flags(message))
        split = split_as_windows if request.param == "win32" else shlex.split
        flags = make_parser().parse_args(["run", "m.onnx", "in.csv", "out.csv", *split(line)])
        return getattr(flags, message.parameter)

    return paste


def assert_same(found, expected):
    """Sources and outputs have no equality of their own."""

    def plain(value):
        if dataclasses.is_dataclass(value):
            return type(value), dataclasses.asdict(value)
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items()}
        return [*map(plain, value)] if isinstance(value, list) else value

    assert plain(found) == plain(expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_fix_with_any_name_can_be_pasted(pasted, name):
    assert pasted(fix(keep=[name])) == [name]
    assert pasted(fix(keep=[name, "b"])) == [name, "b"]
    assert pasted(fix(inputs=name)) == [name]
    assert pasted(fix(session_options={name: 1})) == {name: 1}
    found = pasted(fix(inputs={name: spec_call("Input", [name], fill=name)}))
    assert_same(found, {name: Input([name], fill=name)})
    assert_same(pasted(fix(inputs=spec_call("Text", name))), Text(name))
    found = pasted(fix(outputs={name: spec_call("Output", name, pool="mean")}))
    assert_same(found, {name: Output(name, pool="mean")})


@pytest.mark.parametrize(
    "message",
    [
        fix(handle_missing="propagate"),
        fix(batch_size=1),
        fix(batch_size="auto"),
        fix(memory_limit="1.5 GiB"),
        fix(memory_limit=4096),
        fix(mix_rows=True),
        fix(verbose=False),
        fix(cache="C:\\my rows\\"),
        fix(cache="-it's"),
        fix(providers=["CUDAExecutionProvider", "CPUExecutionProvider"]),
        fix(providers=[["CUDAExecutionProvider", {"device_id": 1}]]),
        fix(inputs=[0, 2]),
        fix(inputs={"X": ["a", "b"], "y": "c"}),
        fix(stream_options={"prefetch": False}),
    ],
    ids=str,
)
def test_a_pasted_fix_sets_its_value(pasted, message):
    assert pasted(message) == message.value


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (fix(inputs=spec_call("Input", "a", fill=np.int64(-1))), Input("a", fill=-1)),
        (fix(inputs={"k": spec_call("Constant", np.ones(2))}), {"k": Constant([1.0, 1.0])}),
        (fix(inputs={"p": spec_call("Image", "a", crop=(2, 3))}), {"p": Image("a", crop=[2, 3])}),
        (fix(outputs=spec_call("Output", "y", row_axis=None)), Output("y", row_axis=None)),
        (fix(outputs=["x", spec_call("Output", "y", take=[1])]), ["x", Output("y", take=[1])]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_pasted_source_or_output_is_the_same_one(pasted, message, expected):
    assert_same(pasted(message), expected)


@pytest.mark.parametrize(
    ("message", "flags"),
    [
        ("pass " + fix(mix_rows=True) + " or " + fix(threads=2), "pass --mix-rows or --threads 2"),
        ("list them in " + fix(keep=[...]) + ".", "list them in --keep ...."),
        ("pass " + fix(keep=["a", "b"]) + ", too", "pass --keep a,b, too"),
        (
            fix(inputs={"x": spec_call("Input", "a", fill=-1)}),
            """--inputs '{"x": {"columns": "a", "fill": -1}}'""",
        ),
        (
            "a larger " + spec_call("Text", max_length=...),
            """a larger '{"Text": {"column": ..., "max_length": ...}}' in --inputs""",
        ),
        (Parameter("inputs") + " or " + Parameter("keep"), "--inputs or --keep"),
        (fix(inputs={COLUMN: [0, ...]}), "--inputs '{...: [0, ...]}'"),
        (option(unknown=-1), '"unknown": -1 in --inputs'),
        (option(pool="mean"), '"pool": "mean" in --outputs'),
        (option(row_axis=None), '"row_axis": null'),
        ("pass " + fix(cache=None), "pass no --cache"),
        ("pass " + fix(mix_rows=False), "pass no --mix-rows"),
        ("check " + Parameter("model"), "check MODEL"),
        (Row(3) + InPython(" astype", " " + fix(threads=1)) + InPython("!"), "row 3 --threads 1"),
        (fix(embed_model=True), "embed_model=True (only in Python)"),
        (Parameter("label"), "label (only in Python)"),
        ("a column named 'keep=1' stays", "a column named 'keep=1' stays"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_parameters_become_flags(message, flags, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "linux")
        worded = with_flags(message)
    assert worded == flags


def test_a_new_kind_of_input_is_read_and_worded_without_a_change_to_the_shell(monkeypatch):
    @dataclasses.dataclass
    class Video(Source):
        file: str
        rate: int = 0

    monkeypatch.setattr(type(KIND), "sources", (Video,))
    assert read_inputs('{"Video": {"file": "a", "rate": 8}}') == Video("a", 8)
    assert with_flags(option(rate=8)) == '"rate": 8 in --inputs'


def python_in_hints(source):
    """Find text that spells out a parameter, an option or a call.

    An error's cause may still quote the option that it refuses.
    """
    parameters = "|".join(inspect.signature(TableScorer).parameters)
    specs = [*source_classes(), Output]
    options = "|".join(field.name for spec in specs for field in dataclasses.fields(spec))
    calls = "|".join(spec.__name__ for spec in specs)
    python = re.compile(rf"(?<![\w.-])(?:(?:{parameters})=|(?:{calls})\()")
    an_option = re.compile(rf"(?<![\w.-])(?:{options})=")

    def literals(node):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return  # a docstring
        if isinstance(node, ast.FunctionDef) and node.name == "__repr__":
            return
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "InPython":
            children = [*node.args[1:], *node.keywords]
        else:
            children = ast.iter_child_nodes(node)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node
        for child in children:
            yield from literals(child)

    tree = ast.parse(source)
    causes = {
        each
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("Error")
        for cause in node.args[:1]
        for each in literals(cause)
    }
    return [
        each
        for each in literals(tree)
        if python.search(each.value) or (each not in causes and an_option.search(each.value))
    ]


def test_the_scan_finds_a_fix_that_is_written_as_prose():
    assert python_in_hints("hint = f'pass memory_limit={size}.'")
    assert python_in_hints("raise CastError('No.', 'use Input(columns).')")
    assert python_in_hints("raise CastError('No.', 'pass pad=0.')")
    assert not python_in_hints("hint = 'pass ' + fix(threads=1) + InPython(' or threads=2')")


def test_no_message_that_the_shell_can_show_spells_out_python():
    root = Path(onnxtransform.__file__).parent
    found = [
        f"{path.relative_to(root)}:{each.lineno}: {each.value}"
        for path in sorted(root.rglob("*.py"))
        if path.relative_to(root).parts[0] not in ("_estimators", "_export")
        for each in python_in_hints(path.read_text(encoding="utf-8"))
    ]
    assert not found, "\n".join(found)


def test_each_flag_sets_a_parameter_of_the_estimator():
    lacking = inspect.signature(TableScorer).parameters.keys() ^ parameter_flags().keys()
    assert lacking == {"model", "embed_model"}
