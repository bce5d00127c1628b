"""The closed lists of the files beside a tokenizer, and what those files say together."""

from pathlib import Path
from typing import Any

from onnxtransform._inputs.text.configuration.added import (
    DECODER,
    ROLES,
    TOKEN_LISTS,
    is_token,
    text_of,
)
from onnxtransform._inputs.text.configuration.definitions import SPLIT_SPECIAL
from onnxtransform._source import configs
from onnxtransform._source.configs import BY_OBJECT

CONFIG, SPECIAL, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
SPECIAL_KEYS = configs.Keys(handled={*(f"{role}_token" for role in ROLES), *TOKEN_LISTS})
CONFIG_KEYS = configs.Keys(
    handled={
        *SPECIAL_KEYS.handled,
        *(DECODER, "tokenizer_class", "auto_map", "model_input_names"),
        *("model_max_length", "max_len", "padding_side", "truncation_side"),
        *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "keep_accents"),
        *("add_prefix_space", "legacy", "split_by_punct", "extra_ids"),
    },
    harmless={
        # These say where the tokenizer came from, and how it was loaded.
        *(
            "name_or_path",
            "_name_or_path",
            "_commit_hash",
            "backend",
            "is_local",
            "processor_class",
        ),
        *("local_files_only", "cache_dir", "revision", "force_download"),
        *("use_fast", "from_slow", "verbose", "files_loaded", "device_map", "torch_dtype", "dtype"),
        *("tokenizer_file", "full_tokenizer_file", "special_tokens_map_file", "vocab_file"),
        *("merges_file", "vocab_size", "vocab_type", "unk_id", "sp_model_kwargs"),
        # These are for decoding, for offsets and for chats.
        *(
            "errors",
            "trim_offsets",
            "spaces_between_special_tokens",
            "clean_up_tokenization_spaces",
        ),
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
        *("chat_template", "use_default_system_prompt", "response_template", "response_schema"),
        *("chat_control_tokens", "sanitize_control_tokens"),
        *("grounded_generation_template", "tool_use_template"),
        # These were once passed to a call, and transformers does not use them for the next one.
        *("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id"),
        *("padding", "truncation", "return_tensors", "do_lowercase"),
        # transformers no longer reads these where there is a tokenizer.json.
        *("do_basic_tokenize", "never_split", "remove_space", "add_bos_token", "add_eos_token"),
    },
    only={
        SPLIT_SPECIAL: (None, False),
        "trust_remote_code": (None, False),
        "special_tokens_pattern": (None,),
        "token_type_ids_pattern": ("bert_style",),
        "token_type_ids_include_special_tokens": (True,),
        "fix_mistral_regex": (None, False),
        "return_token_type_ids": (None, False),
        "init_inputs": (None, []),
    },
)
TOKEN_KEYS = configs.Keys(
    handled=("content", "single_word", "lstrip", "rstrip", "normalized", "special"),
    harmless=("__type",),
)


def read_tokenizer_settings(folders: list[Path]) -> tuple[dict[str, Any], dict[str, int]]:
    """Give the settings, and the content of ``added_tokens.json``."""
    settings = _checked(folders, CONFIG, CONFIG_KEYS)
    code = settings.get("auto_map")
    if code and (not isinstance(code, dict) or "AutoTokenizer" in code):
        raise configs.unsupported("auto_map", code, CONFIG, BY_OBJECT)
    for key in ("padding_side", "truncation_side"):
        if settings.get(key) not in (None, "left", "right"):
            raise configs.unsupported(key, settings[key], CONFIG, BY_OBJECT)
    special, added = _checked(folders, SPECIAL, SPECIAL_KEYS), configs.read_settings(folders, ADDED)
    for text, number in added.items():
        if not isinstance(number, int):
            raise configs.unsupported(repr(text), number, ADDED, BY_OBJECT)
    # The two older files count only where the newer key is missing, and then they come first.
    return (settings, {}) if DECODER in settings else (settings | special, added)


def _checked(folders: list[Path], name: str, keys: configs.Keys) -> dict[str, Any]:
    settings = configs.read_settings(folders, name)
    keys.check({k: v for k, v in settings.items() if not is_token(k, v)}, name, BY_OBJECT)
    for key, value in settings.items():
        if key in (DECODER, *TOKEN_LISTS) and isinstance(value, dict | list):
            tokens = list(value.values() if isinstance(value, dict) else value)
        else:
            is_named = key in (DECODER, *SPECIAL_KEYS.handled) or is_token(key, value)
            tokens = [value] if is_named and value is not None else []
        for token in tokens:
            if isinstance(token, dict):
                TOKEN_KEYS.check(token, f"{key} of {name}", BY_OBJECT)
            if not isinstance(text_of(token), str):
                raise configs.unsupported(key, token, name, BY_OBJECT)
    return settings
