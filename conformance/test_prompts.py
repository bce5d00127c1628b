"""A prompt's ids against those of transformers' tokenizers and ``apply_chat_template``."""

import datetime
import functools
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from conformance.tiny_text import PLAIN_TEXTS, edit
from onnxtransform import OnnxTransformWarning
from tests.helpers import save
from tests.prompts import CELLS, ECHO, TEMPLATES, TOKENIZERS, echo, ids_of, messages_of

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WITHOUT_CHATS = ["distilbert/distilgpt2", "google/flan-t5-small"]
# The four of the quick tests are in the styles of ChatML, Llama 3, Mistral and Qwen 3.
STYLES = {
    **TEMPLATES,
    "dated, as Llama 3.2": """{%- set day = strftime_now('%d %b %Y') if strftime_now is defined else '?' %}
{%- set ns = namespace(rules='', turns=messages) %}
{%- if messages[0]['role'] == 'system' %}
    {%- set ns.rules, ns.turns = messages[0]['content'] | trim, messages[1:] %}
{%- endif %}
{{- bos_token }}<|im_start|>system

Day: {{ day }}

{{ ns.rules }}<|im_end|>
{%- for turn in ns.turns if 'tool_calls' not in turn %}
    {{- '<|im_start|>' + turn['role'] + '\\n\\n' + turn['content'] | trim + '<|im_end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n\\n' }}{% endif %}""",
    "renaming, as Gemma 3": """{{ bos_token }}
{%- set rules = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | list %}
{%- for turn in messages[rules | length:] %}
    {{- '<|im_start|>' ~ {'assistant': 'model'}.get(turn.role, turn.role) ~ '\\n' }}
    {%- if loop.first and rules %}{{ rules | first ~ '\\n\\n' }}{% endif %}
    {%- if turn.content is string %}{{ turn.content | trim }}
    {%- elif turn.content is iterable %}{{ turn.content | map(attribute='text') | join }}{% endif %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>model\\n' if add_generation_prompt }}""",
    "marked, as Phi and Zephyr": """{% for turn in messages %}
<|{{ turn.role }}|>
{% if turn.role == 'assistant' %}{% generation %}{{ turn.content }}{% endgeneration %}{% else %}{{ turn.content }}{% endif %}
{{ eos_token }}
{% endfor %}
{{ '<|assistant|>' if add_generation_prompt else eos_token }}
""",
}
TEXTS = [*CELLS, *PLAIN_TEXTS]
TABLE = pd.DataFrame({"x": TEXTS, "y": TEXTS[::-1]})
EARLIER = {"system": " Be {brief}.\n", "examples": [({"x": " a", "y": 7}, "b "), ({"x": "", "y": "é"}, "c")]}  # fmt: skip


@pytest.fixture(autouse=True)
def _fixed_day(monkeypatch):
    clock = SimpleNamespace(now=lambda: datetime.datetime(2024, 7, 26))
    monkeypatch.setattr(chat_template_utils, "datetime", clock)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """Give a model that returns its tokens, beside a real tokenizer, and transformers' own."""

    @functools.cache
    def load(name):
        files = ["config.json", "token*.json", "special_tokens_map.json", "*.jinja"]
        folder, cached = (
            tmp_path_factory.mktemp("real"),
            snapshot_download(name, allow_patterns=files),
        )
        shutil.copytree(cached, folder, dirs_exist_ok=True, ignore=_weights)
        return save(ECHO, folder / "echo.onnx"), AutoTokenizer.from_pretrained(folder)

    return load


def _weights(folder, names):
    return [name for name in names if not name.endswith((".json", ".jinja"))]


def chat_ids(tokenizer, form, row, system=None, examples=()):
    said = [text for cells, answer in examples for text in (form.format(**cells), answer)]
    chat = messages_of(*said, form.format(**row), system=system)
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)


def assert_same_chats(path, tokenizer):
    for form, options in (("{x}", {}), (" Q: {x}{y}\n{{}}", {}), ("{x} {y}", EARLIER)):
        expected = [chat_ids(tokenizer, form, row, **options) for row in TABLE.to_dict("records")]
        assert ids_of(path, TABLE, form, **options) == expected


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("kind", TOKENIZERS)
def test_a_chat_has_the_ids_of_apply_chat_template(tmp_path, kind, style):
    path = echo(tmp_path, kind, STYLES[style])
    assert_same_chats(path, AutoTokenizer.from_pretrained(tmp_path))


def test_so_has_a_real_chat(pretrained):
    assert_same_chats(*pretrained(SMOLLM))


def test_the_files_that_transformers_saves_are_read(tmp_path):
    echo(tmp_path / "given")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "given")
    tokenizer.chat_template = {"rag": "wrong", "default": STYLES["trimming"]}
    tokenizer.save_pretrained(tmp_path / "saved")
    assert_same_chats(save(ECHO, tmp_path / "saved" / "model.onnx"), tokenizer)


@pytest.mark.parametrize("name", [SMOLLM, *WITHOUT_CHATS])
def test_without_a_chat_the_ids_are_the_tokenizers(pretrained, name):
    path, tokenizer = pretrained(name)
    options = {"system": "S", "examples": [({"x": "a", "y": 1.0}, "b")], "chat": False}
    texts = [f"S\n\nsum: a1 A: b\n\nsum: {x}{y} A:" for x, y in zip(TABLE.x, TABLE.y, strict=True)]
    assert ids_of(path, TABLE, "sum: {x}{y} A:", **options) == tokenizer(texts)["input_ids"]


@pytest.mark.parametrize("name", [SMOLLM, *WITHOUT_CHATS])
def test_no_special_token_of_a_real_tokenizer_comes_from_a_cell(pretrained, name):
    path, tokenizer = pretrained(name)
    added = {number: each.content for number, each in tokenizer.added_tokens_decoder.items()}
    cells = [f"a{each}b {each}" for each in ["", *added.values()]]
    added.pop(tokenizer.unk_token_id if "t5" in name else None, None)  # T5 has no token for "<"
    plain, *others = ids_of(path, pd.DataFrame({"x": cells}), "{x}?")
    for cell, ids in zip(cells[1:], others, strict=True):
        assert [*filter(added.get, ids)] == [*filter(added.get, plain)]
        assert "t5" in name or f"{cell}?" in tokenizer.decode(ids)


def test_a_truncated_chat_is_the_chat_of_the_cut_cell(pretrained, tmp_path):
    path, tokenizer = pretrained(SMOLLM)
    edit(shutil.copytree(path.parent, tmp_path / "m"), "tokenizer_config", model_max_length=70)
    form, cells = "Review: {x}\nIs {y} good?", [each * 40 for each in PLAIN_TEXTS]
    with pytest.warns(OnnxTransformWarning, match="In 5 rows"):
        data = pd.DataFrame({"x": cells, "y": "it"})
        found = ids_of(tmp_path / "m" / path.name, data, form, overflow="truncate")
    for cell, ids in zip(cells, found, strict=True):
        kept = tokenizer.decode(ids).partition("Review: ")[2].rpartition("\nIs it good?")[0]
        assert cell.startswith(kept)
        assert ids == chat_ids(tokenizer, form, {"x": kept, "y": "it"})
        assert (
            len(ids) <= 70 < len(chat_ids(tokenizer, form, {"x": cell[: len(kept) + 1], "y": "it"}))
        )
