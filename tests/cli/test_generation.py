"""``run --prompt``."""

import json
import re
import shlex
import signal
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax

from onnxtransform import Generate, OnnxTransformer, Prompt
from onnxtransform._cli.arguments import make_parser
from onnxtransform._cli.generation import with_generation
from onnxtransform._cli.hints import with_flags
from onnxtransform._cli.main import main
from onnxtransform._core.message import fix, option, spec_call
from onnxtransform._tasks.generation.writing import Writing
from tests import language_models as lm
from tests.helpers import assert_close, columns
from tests.test_startup import COMMAND, NOT_FOR_THE_SHELL, imported_by

MODEL = lm.LanguageModel(positions=256)
ROWS = pd.DataFrame({"my review": ["the end", "a, b\nc", "=1"], "stars": [5.0, 2.5, 1.0]})
SAID = ["the end\n5", "a, b\nc\n2.5", "=1\n1"]
PROMPT = r"--prompt '{my review}\n{stars}'"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return MODEL.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("in.csv", index=False)
    return lambda flags, output="out.parquet": main(
        ["run", str(folder), "in.csv", output, "--threads", "1", *shlex.split(flags)]
    )


@pytest.fixture
def finished(monkeypatch):
    """The prompts whose texts have been written to their end."""
    found, finish = [], Writing.finish
    monkeypatch.setattr(Writing, "finish", lambda self: found.append(self.tokens) or finish(self))
    return found


def written(name="out.parquet"):
    return pq.read_table(name).to_pydict()


def greedy(said, most, system=None):
    return lm.decode(MODEL.greedy(lm.encode(lm.chat(said, system)), most)[0])


def read(flags):
    arguments = make_parser().parse_args(["run", "m", "in.csv", "out.csv", *shlex.split(flags)])
    return with_generation(arguments, {})


def test_a_prompt_alone_generates(run):
    assert run(PROMPT + " --system Be --max-tokens 6 --keep stars") == 0
    result = written()
    assert list(result) == ["stars", "text", "complete"]
    assert result["text"] == [greedy(each, 6, "Be") for each in SAID]


def test_the_flags_are_the_options_in_python(run, folder, tmp_path):
    (tmp_path / "p.txt").write_bytes("\ufeff{my review}\r\n\\n{stars}\r\n".encode())
    flags = (
        "--prompt-file p.txt --no-chat --temperature 2 --seed 3 --stop e --stop , --max-tokens 9"
    )
    assert run(flags) == 0
    outputs = Generate(temperature=2, seed=3, stop=["e", ","], max_tokens=9)
    step = OnnxTransformer(
        folder, inputs=Prompt("{my review}\n\\n{stars}", chat=False), outputs=outputs
    )
    assert written() == columns(step.fit_transform(ROWS))


def test_a_flag_changes_the_json():
    inputs = json.dumps({"Prompt": {"template": "{a}", "examples": [[{"a": 1}, "b"]]}})
    flags = read(f"""--inputs '{inputs}' --overflow truncate --outputs '{{"Generate": {{"seed": 1}}}}' --max-tokens 2""")  # fmt: skip
    assert flags.inputs == Prompt("{a}", examples=[[{"a": 1}, "b"]], overflow="truncate")
    assert flags.outputs == Generate(seed=1, max_tokens=2)


def test_fields_in_short_are_a_json_schema(tmp_path):
    properties = {
        "a b": {"type": "string"},
        "n": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "moods": {"type": "array", "items": {"enum": ["good", "very bad"]}},
    }
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    (file := tmp_path / "schema.json").write_text(json.dumps(schema), "utf-8-sig")
    short = {"a b": "str", "n": "int?", "moods": "list[good|very bad]"}
    for given in ("a b:str, n: int?,moods:list[good | very bad]", json.dumps(short), str(file)):
        assert read(f"--schema {shlex.quote(given)}").outputs == Generate(schema)


def test_choices_may_be_integers_or_a_json_list():
    for given, values in [
        ("a:-1|0|10", [-1, 0, 10]),
        ("a:007|8", ["007", "8"]),
        ('{"a": ["1", "x|y"]}', ["1", "x|y"]),
    ]:
        assert read(f"--schema '{given}'").outputs.schema["properties"] == {"a": {"enum": values}}


def test_describe_names_the_graphs_that_it_does_not_show(tmp_path, capsys):
    assert main(["describe", str(lm.LanguageModel("text").save(tmp_path))]) == 0
    assert re.search(r"Other graphs, not shown above\n  decoder\S*\.onnx", capsys.readouterr().out)


def test_a_schema_gives_typed_columns_and_a_formula_stays_text(run, capsys):
    flags = PROMPT + " --schema 'ok:bool,f:=A1|@B2' --max-tokens 30"
    assert run(flags) == run(flags, "out.csv") == 0
    typed, as_csv = written(), pd.read_csv("out.csv")
    assert {*map(type, typed["ok"])} == {bool}
    assert {*typed["f"]} <= {"=A1", "@B2"}
    assert as_csv.to_dict("list") == {"ok": typed["ok"], "f": ["'" + each for each in typed["f"]]}
    assert "Put ' before 3 cells" in capsys.readouterr().err


def test_a_list_for_csv_is_refused_before_any_row_runs(run, finished, capsys):
    assert (run(PROMPT + " --schema 'a:list[bool]' --max-tokens 30", "out.csv"), finished) == (
        1,
        [],
    )
    assert "'a'" in capsys.readouterr().err


def test_a_prompt_with_candidates_scores_them(run):
    assert run(PROMPT + " --candidates y,n") == 0
    logits = [MODEL.logits(lm.encode(lm.chat(each)))[-1, lm.encode("yn")] for each in SAID]
    assert_close(
        pd.read_parquet("out.parquet").select_dtypes("number"), softmax(logits, axis=1), 1e-4
    )


def test_rows_that_are_null_or_too_long_are_rejected(run, capsys):
    pd.DataFrame({"x": ["a", None, "c" * 300, "b"], "id": range(4)}).to_csv("in.csv", index=False)
    assert run("--prompt {x} --max-tokens 4") == 1
    assert run("--prompt {x} --max-tokens 4 --handle-missing propagate") == 1
    assert "pass --overflow truncate to cut" in capsys.readouterr().err
    assert run("--prompt {x} --max-tokens 4 --rejects bad.parquet") == 0
    assert written()["text"] == [greedy(each, 4) for each in "ab"]
    assert written("bad.parquet")["row"] == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("large", [[0, 2], [70]])
def test_a_row_that_breaks_the_memory_limit_is_rejected(tmp_path, monkeypatch, capsys, large):
    monkeypatch.chdir(tmp_path)
    lm.LanguageModel(width=8, layers=16, positions=2**17).save(tmp_path / "m")
    cells = ["x " * (50_000 + row) if row in large else "ab"[row % 2] for row in range(72)]
    pd.DataFrame({"x": cells}).to_parquet("in.parquet")
    flags = "run m in.parquet out.parquet --prompt {x} --max-tokens 1 --keep x --memory-limit"
    assert main(shlex.split(f"{flags} 128MiB --threads 1 --rejects bad.parquet")) == 0
    assert written()["x"] == [each for each in cells if len(each) == 1]
    bad = written("bad.parquet")
    assert bad["row"] == large
    assert all(f"row {row} " in why for row, why in zip(large, bad["reason"], strict=True))
    assert main(shlex.split(f"{flags} 32MiB --rejects bad.parquet")) == 1
    assert "pass --memory-limit" in capsys.readouterr().err


def test_a_record_that_is_cut_is_rejected_and_no_row_runs_twice(run, finished, capsys):
    pd.DataFrame({"x": [*"abcdefgh" * 2]}).to_csv("in.csv", index=False)
    flags = "--prompt {x} --keep x --schema 'f:a|b" + "c" * 20 + "' --temperature 9 --max-tokens"
    assert run(flags + " 40") == 0
    whole = written()
    finished.clear()
    assert run(flags + " 14 --rejects bad.parquet --verbose") == 0
    assert len(finished) == 8
    cut = [row for row, field in enumerate(whole["f"]) if field != "a"]
    assert 0 < len(cut) < 16
    assert written()["x"] == [x for row, x in enumerate(whole["x"]) if row not in cut]
    bad = written("bad.parquet")
    assert (bad["row"], bad["x"]) == (cut, [whole["x"][row] for row in cut])
    assert all(f"row {row} was not" in why for row, why in zip(cut, bad["reason"], strict=True))
    assert re.search(r"\r16 rows [^\r]* tokens/s\] *\n", capsys.readouterr().err)


def test_after_ctrl_c_only_the_rows_that_are_left_run(run, finished, monkeypatch, tmp_path):
    flags, start = PROMPT + " --max-tokens 6 --cache rows --batch-size 1", Writing.start

    def interrupted(self):
        return signal.raise_signal(signal.SIGINT) if len(finished) == 2 else start(self)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(Writing, "start", interrupted)
        status = run(flags)
    signal.signal(signal.SIGINT, previous)
    assert (status, [*tmp_path.glob("*out*")]) == (130, [])
    assert (run(flags), len(finished)) == (0, 3)
    assert written()["text"] == [greedy(each, 6) for each in SAID]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--system a", "--system is an option of --prompt"),
        ("--prompt {stars} --inputs stars", "--prompt and --inputs both"),
        ("--seed 1 --outputs logits", "--seed and --outputs both"),
        ("--prompt {star}", "did you mean 'stars'?"),
        ("--prompt {stars} --max-tokens 300", "pass --max-tokens "),
        ("--prompt-file none.txt", "There is no file 'none.txt'"),
        ("--prompt-file wide.txt", "'wide.txt' is not UTF-8"),
        (
            "--prompt-file in.txt --rejects in.txt",
            "would overwrite or join the file of --prompt-file",
        ),
        ("--schema in.txt", "'in.txt' is not JSON"),
        ("--schema a:int,a:str", "has 'a' twice"),
        ("--schema a:text", "'text' for the field 'a'"),
        ("--schema a:str|None", "? allows a null"),
        ("--schema good,bad", "neither a file nor fields"),
        ("--schema none.json", "There is no file 'none.json'"),
        ("--prompt {Stars} --keep stars", "both as 'stars' and as 'Stars'"),
        ("--schema a:int,b", "no name with a type"),
    ],
)
def test_a_mistake_is_named(run, capsys, tmp_path, flags, words):
    (tmp_path / "in.txt").write_text("{stars}")
    (tmp_path / "wide.txt").write_text("{stars}", "utf-16-le")
    assert run(flags) == 1
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("message", "flags"),
    [
        (fix(outputs=spec_call("Generate", stop=["\n", "-\\n"])), r"--stop '\n' --stop='-\\n'"),
        (fix(outputs=spec_call("Generate")), "--temperature 0"),
        (spec_call("Generate", max_tokens=8), "--max-tokens 8"),
        (fix(inputs=spec_call("Prompt", "{a}", system="b")), "--prompt '{a}' --system b"),
        (option(chat=False), "--no-chat"),
        (spec_call("Prompt", "{a}", examples=[]), """'{"Prompt": {"template": "{a}", "examples": []}}' in --inputs"""),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)  # fmt: skip
def test_a_hint_gives_flags(message, flags, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "linux")
        worded = with_flags(message)
    assert worded == flags


def test_escapes_are_read_and_other_backslashes_stay():
    assert read(r"--stop '\n\t\\n\d'").outputs == Generate(stop=["\n\t\\n\\d"])


@pytest.mark.slow
def test_generating_imports_no_further_library(run, folder, tmp_path):
    files = folder, tmp_path / "in.csv", tmp_path / "out.csv"
    flags = shlex.split(PROMPT + " --schema a:bool,b:date --max-tokens 60")
    found = imported_by(COMMAND, "run", *files, *flags)
    layers = "onnxtransform._execution.transformer.patterns.layers"
    assert found & NOT_FOR_THE_SHELL == {"tokenizers", layers}
