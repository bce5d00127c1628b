"""Apply what in ``tokenizer_config.json`` takes precedence over ``tokenizer.json``."""

import json
from collections.abc import Iterator
from typing import Any

_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_GPT2_SPLITTER = {"type": "ByteLevel", "trim_offsets": True, "use_regex": True}


def with_overrides(definition: str, config: dict[str, Any]) -> str:
    bert = {own: config[name] for name, own in _BERT_SETTINGS.items() if name in config}
    bert = {
        own: value for own, value in bert.items() if value is not None or own == "strip_accents"
    }
    prefix = config.get("add_prefix_space")
    llama = str(config.get("tokenizer_class")).startswith("LlamaTokenizer")
    if not bert and not llama and prefix is None:
        return definition
    tokenizer = dict(json.loads(definition))
    stages = ("normalizer", "pre_tokenizer")
    before = json.dumps([*map(tokenizer.get, stages)])
    for part in _parts(tokenizer.get("normalizer"), "normalizers"):
        if part.get("type") == "BertNormalizer":
            part.update(bert)
    if llama:
        _as_llama(tokenizer, prefix is not False, bool(config.get("legacy")))
    elif isinstance(prefix, bool):
        if prefix and str(config.get("tokenizer_class")).startswith("GPT2Tokenizer"):
            tokenizer["pre_tokenizer"] = dict(_GPT2_SPLITTER)  # which that class builds anew
        _set_prefix_space(tokenizer, prefix)
    changed = json.dumps([*map(tokenizer.get, stages)]) != before
    return json.dumps(tokenizer) if changed else definition


def _as_llama(tokenizer: dict[str, Any], prefix: bool, legacy: bool) -> None:
    """transformers marks spaces as it splits, also where the file does that as it normalizes."""
    parts = [
        *_parts(tokenizer.get("normalizer"), "normalizers"),
        tokenizer.get("pre_tokenizer") or {},
    ]
    if any(part.get("type") in ("Prepend", "Metaspace") for part in parts):
        scheme = ("always" if legacy else "first") if prefix else "never"
        splitter = {
            "type": "Metaspace",
            "replacement": "\u2581",
            "prepend_scheme": scheme,
            "split": False,
        }
        tokenizer.update(normalizer=None, pre_tokenizer=splitter)


def _set_prefix_space(tokenizer: dict[str, Any], prefix: bool) -> None:
    # Inside a sequence, ByteLevel would put a space before each piece, so it is left alone there.
    splitter = tokenizer.get("pre_tokenizer") or {}
    if splitter.get("type") == "ByteLevel":
        splitter["add_prefix_space"] = prefix
    for part in _parts(splitter, "pretokenizers"):
        if part.get("type") == "Metaspace":
            adds = part.get("prepend_scheme") != "never" and part.get("add_prefix_space", True)
            if adds != prefix:
                part.pop("add_prefix_space", None)
                part["prepend_scheme"] = "always" if prefix else "never"
    # With no space left and none to add, Metaspace does nothing, and tokenizers 1.0 refuses it.
    kinds = [part.get("type") for part in splitter.get("pretokenizers", ())]
    if not prefix and kinds == ["WhitespaceSplit", "Metaspace"]:
        tokenizer["pre_tokenizer"] = {"type": "WhitespaceSplit"}
    # Llama's first tokenizers add the space as they normalize.
    if not prefix and (steps := (tokenizer.get("normalizer") or {}).get("normalizers")):
        steps[:] = [step for step in steps if step.get("type") != "Prepend"]


def _parts(stage: Any, members: str) -> Iterator[dict[str, Any]]:
    if isinstance(stage, dict):
        yield stage
        for member in stage.get(members, ()):
            yield from _parts(member, members)
