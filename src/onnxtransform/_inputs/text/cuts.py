"""Find where a text can be cut, so that its parts have the same tokens as the whole.

The tokenizer's definition decides that, by closed lists. With any other stage, a text stays whole.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from onnxtransform._inputs.text.tokenizer_memory import blocks_of, has_merges, strings_in

CONTEXT = 128
"""No listed normalizer, and no added token, reaches over more characters than this."""

CONTINUATION = "continuing_subword_prefix"

_LOCAL_NORMALIZERS = {
    *("BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Precompiled"),
    *("Prepend", "Strip", "StripAccents"),
}
_RUNS_OF_SPACE = (" {2,}", r"\s+")
_LOCAL_SPLITTERS = {"Digits", "Punctuation"}
# Llama 3 and its kin, Qwen and CLIP use these. No match runs on past the cuts of _AFTER_WORD.
_WORD_PATTERNS = (
    *(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}" + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        for digits in ("{1,3}", "")
    ),
    *(
        marks + r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
        for marks in (r"<\|startoftext\|>|<\|endoftext\|>|", "")
    ),
)  # fmt: skip

_SPACE, _STOPS = r" \n\r\t", ".,;:!?\u3001\u3002\uff0c"
_IDEOGRAPHS = "\u4e00-\u9fa5"
_AFTER_WORD = rf"(?<=\S)(?= )|(?<=[^\W_])(?=[\n{_STOPS}])"
_METASPACE = "\u2581"
_JOINS_WORDS = re.compile(rf"[^\W_]{_METASPACE}")


def setting(definition: str, name: str, kind: type) -> Any:
    """Read one key's value without parsing the rest. ``kind`` tells it from a token's id."""
    for found in re.finditer(rf'(?<!\\)"{name}"\s*:\s*', definition):
        value, _ = json.JSONDecoder().raw_decode(definition, found.end())
        if isinstance(value, kind):
            return value
    return kind()


def possible_cuts(definition: str) -> re.Pattern[str] | None:
    """Give a pattern for the ends of words. An added token or a normalizer may still span one."""
    normalizers = [*stages_in(setting(definition, "normalizer", dict), "normalizers")]
    splitters = [*stages_in(setting(definition, "pre_tokenizer", dict), "pretokenizers")]
    added = (len(each["content"]) for each in setting(definition, "added_tokens", list))
    if not all(map(_is_local, normalizers)) or max(added, default=0) > CONTEXT:
        return None
    splitters = splitters[next((i for i, s in enumerate(splitters) if _decides(s)), 0) :]
    pattern = _pattern(splitters[0], normalizers) if splitters else None
    if pattern is None and _merges_stop_at_spaces(definition, normalizers, splitters):
        pattern = r"(?<=[^\W_])(?= )"
    return re.compile(pattern) if pattern else None


def word_ends(definition: str) -> str | None:
    """Name the rule by which the tokenizer splits a text into words, if ``WordFinder`` has it."""
    splitters = [*stages_in(setting(definition, "pre_tokenizer", dict), "pretokenizers")]
    kinds, is_marked = [each["type"] for each in splitters], setting(definition, CONTINUATION, str)
    if is_marked:
        return "marks" if kinds in (["BertPreTokenizer"], ["Whitespace"]) else None
    if kinds == ["ByteLevel"] and splitters[0].get("use_regex", True):
        return "byte level"
    if kinds == ["Metaspace"] and splitters[0].get("split", True):
        return "spaces"
    return "spaces" if kinds in (["WhitespaceSplit"], ["WhitespaceSplit", "Metaspace"]) else None


def stages_in(stage: dict[str, Any], members: str) -> Iterator[dict[str, Any]]:
    if members in stage:
        for member in stage[members]:
            yield from stages_in(member, members)
    elif stage:
        yield stage


def _is_local(normalizer: dict[str, Any]) -> bool:
    if normalizer.get("type") != "Replace":
        return normalizer.get("type") in _LOCAL_NORMALIZERS
    pattern = normalizer["pattern"]
    return pattern.get("Regex") in _RUNS_OF_SPACE or 0 < len(pattern.get("String", "")) < CONTEXT


def _decides(splitter: dict[str, Any]) -> bool:
    return splitter.get("type") not in _LOCAL_SPLITTERS


def _pattern(splitter: dict[str, Any], normalizers: list[dict[str, Any]]) -> str | None:
    """Later splitters see the same words wherever the text is cut."""
    if any(_replaces_spaces(each) for each in normalizers):
        return None
    match splitter.get("type"):
        case "BertPreTokenizer":
            isolates = any(each.get("handle_chinese_chars") for each in normalizers)
            return f"(?=[{_SPACE}{_STOPS}{_IDEOGRAPHS * isolates}])"
        case "Whitespace" | "WhitespaceSplit":
            return f"(?=[{_SPACE}])"
        case "Metaspace" if splitter.get("split", True):
            return r"(?<=\S)(?= )"
        case "ByteLevel" if splitter.get("use_regex", True):
            return _AFTER_WORD
        case "Split" if splitter["pattern"].get("Regex") in _WORD_PATTERNS:
            keeps_matches = splitter["behavior"] == "Removed" and splitter["invert"]
            return _AFTER_WORD if keeps_matches or splitter["behavior"] == "Isolated" else None
    return None


def _replaces_spaces(normalizer: dict[str, Any]) -> bool:
    return normalizer.get("pattern") == {"String": " "}


def _merges_stop_at_spaces(
    definition: str, normalizers: list[dict[str, Any]], splitters: list[dict[str, Any]]
) -> bool:
    """Recognize SentencePiece's BPE, as in Llama 2, to which a whole text is one word."""
    marks = [each["content"] for each in normalizers if _replaces_spaces(each)]
    marks += [each.get("replacement") for each in splitters]
    if set(marks) != {_METASPACE} or not has_merges(definition):
        return False
    if any(setting(definition, name, str) for name in ("end_of_word_suffix", CONTINUATION)):
        return False
    blocks = strings_in(blocks_of(definition))
    return not any(_JOINS_WORDS.search("\n".join(strings)) for strings, _ in blocks)
