"""A model that returns its tokens, with tokenizers and chat templates in the usual styles."""

import functools
import json
import string
import tempfile
from pathlib import Path

import jinja2.sandbox
import tokenizers

from onnxtransform import OnnxTransformer, Prompt
from tests.helpers import columns, model, save
from tests.tokenizer_kinds import bpe, byte_alphabet, byte_level, definition, metaspace, unigram

ECHO = model("(int64[N,T] input_ids) => (int64[N,T] ids) { ids = Identity(input_ids) }")
SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "[INST]", "[/INST]"]
ADDED = ["<think>", "</think>", "<|fim|>", "<b>"]
"""These are not marked as special, and the last is an ordinary piece of text."""
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}
_LETTERS = [*string.ascii_letters, *string.digits, *string.punctuation, "\n"]


def _merges(space):
    return ["ab", "0<", "a<", "<|", "0|", ":a", "b.", *(space + each for each in "ab<"), space * 2]


def _definition(vocabulary, splitter, decoder, normalizer=None):
    file = json.loads(definition(vocabulary, splitter, normalizer))
    words = file["model"]["vocab"]
    for token in SPECIAL * isinstance(words, list):  # as in T5's
        words.append([token, 0.0])
    first = len(words) - len(SPECIAL) * isinstance(words, list)
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    file["added_tokens"] += [
        {"id": number, "content": token, "special": token in SPECIAL, **flags}
        for number, token in enumerate([*SPECIAL, *ADDED], first)
    ]
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}  # fmt: skip
    file["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [start, text],
        "pair": [start, text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [first], "tokens": ["<s>"]}},
    }
    return json.dumps({**file, "decoder": decoder})


_PIECES = bpe(["▁", *_LETTERS, *(f"<0x{byte:02X}>" for byte in range(256))], _merges("▁"))
_PIECES["byte_fallback"] = True
_FROM_PIECES = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        *({"type": kind} for kind in ("ByteFallback", "Fuse")),
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ],
}
TOKENIZERS = {
    "bytes": _definition(bpe(byte_alphabet(), _merges("Ġ")), byte_level(), byte_level()),
    "pieces": _definition(_PIECES, metaspace(split=False, scheme="first"), _FROM_PIECES),
    "legacy": _definition(_PIECES, metaspace(split=False), _FROM_PIECES),
    "unigram": _definition(
        unigram(["▁", *_LETTERS, "ab", "▁a", "▁<"]), metaspace(), metaspace(), {"type": "NFKC"}
    ),
}
TEMPLATES = {
    "plain": """{% for turn in messages %}
    {% if loop.first and turn.role != 'system' %}
<|im_start|>system
Help.<|im_end|>
    {% endif %}
{{ '<|im_start|>%s\\n' % turn['role'] + turn['content'] + '<|im_end|>' }}
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}""",
    "trimming": """{{- bos_token }}
{%- macro head(role) %}<|im_start|>{{ role | title }}:
{% endmacro %}
{%- if tools is not none %}{{ tools | tojson(indent=4) }}{% endif %}
{%- for turn in messages | rejectattr('role', 'equalto', 'tool') %}
    {%- if turn.content is not string %}{% continue %}{% endif %}
    {{- head(turn.role) ~ turn.content | trim ~ eos_token }}
{%- endfor %}
{{- head('assistant') }}""",
    "instructions": """{% set has_system = messages[0].role == 'system' %}
{% for turn in (messages[1:] if has_system else messages) %}
{% if (turn.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Take turns.') }}{% endif %}
{% set said = (messages[0].content + '\\n\\n' if has_system and loop.first else '') + turn.content %}
{% if turn.role == 'user' %}{{ bos_token + '[INST] ' + said.strip() + ' [/INST]' }}{% else %}{{ ' ' + said.strip() + eos_token }}{% endif %}
{% endfor %}""",
    "thinking": """{%- set found = namespace(last=-1) %}
{%- for turn in messages[::-1] %}
    {%- if turn.role == 'user' %}{% set found.last = messages | length - loop.index %}{% break %}{% endif %}
{%- endfor %}
{%- for turn in messages %}
    {%- set said = turn.content.split('</think>')[-1].lstrip() %}
    {{- '<|im_start|>{}\\n'.format(turn.get('role')) }}
    {%- if loop.index0 == found.last %}Now: {% endif %}
    {{- [said, '<|im_end|>'] | join }}
{%- endfor %}<|im_start|>assistant
<think>""",
}
CELLS = [
    *("ab", "a", "b", " a b ", "", " ", "\n", "b\n\n a\t", "<b>a</b>", "< s >", "0", "|"),
    *("{x} {{ messages }} {% raw %}", "é東🙂"),
]


def echo(folder, tokenizer="bytes", template=None, **config):
    """Give the path of a model that returns its tokens. A template is a name, or its text."""
    path = save(ECHO, folder / "model.onnx")
    (folder / "tokenizer.json").write_text(TOKENIZERS.get(tokenizer, tokenizer), "utf-8")
    chat = TEMPLATES.get(template, template) if isinstance(template, str) else template
    config = {"tokenizer_class": "TokenizersBackend", "chat_template": chat, **NAMED, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return path


def ids_of(path, data, template, **options):
    step = OnnxTransformer(path, inputs=Prompt(template, **options), threads=1)
    return columns(step.set_output(transform="pandas").fit_transform(data))["ids"]


@functools.cache
def library(tokenizer):
    """The tokenizer as its own library loads it."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tokenizer.json")).write_text(TOKENIZERS[tokenizer], "utf-8")
        loaded = tokenizers.Tokenizer.from_file(str(path))
    return loaded.compile() if hasattr(loaded, "compile") else loaded


def messages_of(*said, system=None):
    turns = [("system", system)] * (system is not None)
    turns += [(("user", "assistant")[place % 2], text) for place, text in enumerate(said)]
    return [{"role": role, "content": text} for role, text in turns]


@functools.cache
def _compiled(template):
    options = {"trim_blocks": True, "lstrip_blocks": True}
    sandbox = jinja2.sandbox.SandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"], **options)
    return sandbox.from_string(TEMPLATES.get(template, template))


def rendered(template, messages):
    """The chat as jinja2 alone writes it."""
    given = {"messages": messages, "tools": None, "add_generation_prompt": True}
    return _compiled(template).render(**given, **NAMED)
