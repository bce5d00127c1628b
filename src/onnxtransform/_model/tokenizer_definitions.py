"""The content of a ``tokenizer.json``, for a tokenizer that comes without one."""

import json
from typing import Any

_SPECIAL = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
SPLIT_SPECIAL = "split_special_tokens"
WORDPIECE_CLASSES = ("Bert", "DistilBert", "Electra", "MobileBert", "ConvBert", "SqueezeBert")


def of_object(tokenizer: Any) -> tuple[str, dict[str, Any]] | None:
    """For one of the tokenizers library or of transformers. Also its ``tokenizer_config.json``."""
    inner = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(inner, "to_str"):
        return None
    names = ("model_max_length", "pad_token", "padding_side", "truncation_side")
    config = {name: getattr(tokenizer, name, None) for name in names}
    config[SPLIT_SPECIAL] = getattr(tokenizer, SPLIT_SPECIAL, None) or getattr(
        inner, "encode_special_tokens", False
    )
    return inner.to_str(), config


def of_vocabulary(data: bytes, config: dict[str, Any]) -> str:
    """BERT's tokenizer, for a ``vocab.txt``. A vocabulary with capitals is a cased one."""
    words = data.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n").split("\n")
    ids = {word: number for number, word in enumerate(words)}
    named = {role: config.get(f"{role}_token") or usual for role, usual in _SPECIAL.items()}
    special = {role: t["content"] if isinstance(t, dict) else t for role, t in named.items()}
    if lacking := [special[role] for role in ("unk", "cls", "sep") if special[role] not in ids]:
        raise ValueError(f"it lacks {lacking[0]}, so it is not a vocabulary like BERT's")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = sorted((ids[token], token) for token in set(special.values()) if token in ids)
    return json.dumps(
        {
            "version": "1.0",
            "truncation": None,
            "padding": None,
            "added_tokens": [{"id": i, "content": t, "special": True, **flags} for i, t in added],
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": True,
                "strip_accents": None,
                "lowercase": not any("A" <= word[:1] <= "Z" for word in words),
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {
                "type": "BertProcessing",
                **{role: [special[role], ids[special[role]]] for role in ("sep", "cls")},
            },
            "decoder": None,
            "model": {
                "type": "WordPiece",
                "unk_token": special["unk"],
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": ids,
            },
        }
    )
