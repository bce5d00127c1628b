"""Small tokenizers of each family, and texts that are hard to cut."""

import itertools
import json
import random

LETTERS = "abcdefgh"
_PAIRS = ["ab", "cd", "ef", "ba", "hh"]
_OTHERS = [*"0123456789.,!?'[]<>-é東京。กาঢাক", "\u0301"]
_LLAMA_3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
_BERT = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}  # fmt: skip


def _numbered(tokens):
    return {token: i for i, token in enumerate(dict.fromkeys([*_SPECIAL, *tokens]))}


def wordpiece(tokens):
    return {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": _numbered(tokens)}  # fmt: skip


def unigram(tokens):
    vocabulary = [[token, -1 - i % 97 / 101] for token, i in _numbered(tokens).items()]
    return {"type": "Unigram", "unk_id": 1, "vocab": vocabulary}


def bpe(alphabet, merges):
    vocabulary = _numbered([*alphabet, *map("".join, merges)])
    return {"type": "BPE", "unk_token": "[UNK]", "vocab": vocabulary, "merges": [*map(" ".join, merges)]}  # fmt: skip


def byte_alphabet():
    """GPT-2's characters for the 256 bytes."""
    return [*map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])]


def definition(model, pre_tokenizer, normalizer=None):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": i, "content": t, "special": True, **flags} for i, t in enumerate(_SPECIAL)]
    processor = {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]}
    stages = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "post_processor": processor}
    settings = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": added}
    return json.dumps({**settings, **stages, "decoder": None, "model": model})


def bert(tokens, **settings):
    return definition(wordpiece(tokens), {"type": "BertPreTokenizer"}, {**_BERT, **settings})


def metaspace(split=True, scheme="always"):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def byte_level(prefix=False, regex=True):
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": regex}  # fmt: skip


def _merges(space):
    return [*_PAIRS, *(space + letter for letter in LETTERS), space * 2, "..", "12", "'a"]


_PIECES = [*LETTERS, *_PAIRS, *_OTHERS]
_MARKED = [*_PIECES, *(f"##{each}" for each in _PIECES)]
_BYTES = bpe(byte_alphabet(), [*_merges("Ġ"), ".Ċ", "ĊĊ"])
_SENTENCEPIECE = bpe(["▁", *LETTERS, *_OTHERS], _merges("▁"))
_UNIGRAM = unigram(["▁", *_PIECES, *(f"▁{each}" for each in _PIECES[:10])])
_SPLIT = {"type": "Split", "pattern": {"Regex": _LLAMA_3}, "behavior": "Isolated", "invert": False}
_MARK_SPACES = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
CUTTABLE = {
    "bert": bert(_MARKED),
    "whitespace": definition(wordpiece(_MARKED), {"type": "Whitespace"}),
    "gpt2": definition(_BYTES, byte_level()),
    "roberta": definition(_BYTES, byte_level(prefix=True)),
    "llama3": definition(
        _BYTES, {"type": "Sequence", "pretokenizers": [_SPLIT, byte_level(regex=False)]}
    ),
    "llama2": definition(_SENTENCEPIECE, None, {"type": "Sequence", "normalizers": _MARK_SPACES}),
    "mistral": definition(_SENTENCEPIECE, metaspace(split=False, scheme="first")),
    "unigram": definition(_UNIGRAM, metaspace(), {"type": "NFKC"}),
}
WHOLE = {
    "merges over spaces": definition(
        bpe(["▁", *LETTERS, *_OTHERS], ["a▁", *_merges("▁")]), metaspace(split=False)
    ),
    "unigram without words": definition(_UNIGRAM, metaspace(split=False)),
}


def hard_text(seed, length):
    choose = random.Random(seed).choice
    words = [*_PIECES, "abba", "Bad", "[SEP]", "a's", "123", "🙂", "\u200b", "ΟΔΟΣ", "end."]
    gaps = [" "] * 6 + ["", "", "", "  ", "\n", ".\n", " \n\n ", "\t", "\u00a0"]
    parts = (choose(words) + choose(gaps) for _ in itertools.count())
    return "".join(itertools.islice(parts, length // 2))[:length]
