"""Read what sentence-transformers saves about a model, and refuse unlisted settings."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._source import configs
from onnxtransform._source.configs import BY_OBJECT
from onnxtransform._source.places import TRANSFORMER_CONFIGS, Places

MODEL_KEYS = configs.Keys(
    handled=("model_type", "prompts", "default_prompt_name", "activation_fn", "truncate_dim"),
    harmless=("__version__", "requirements", "similarity_fn_name", "keep_in_fp32_modules"),
)
TRANSFORMER_KEYS = configs.Keys(
    handled={
        *("max_seq_length", "do_lower_case", "query_length", "document_length"),
        *("transformer_task", "modality_config", "module_output_name"),
        *("processing_kwargs", "processor_kwargs", "tokenizer_args"),
    },
    # The graph holds the network, however that was loaded.
    harmless=(
        "model_kwargs",
        "model_args",
        "config_kwargs",
        "config_args",
        "unpad_inputs",
        "backend",
    ),
    only={"query_expansion": (None,), "tokenizer_name_or_path": (None,)},
)
MODALITY_KEYS = configs.Keys(handled=("method", "method_output_name"))


def read_model_settings(places: Places) -> dict[str, Any]:
    settings = places.read(configs.SENTENCE_CONFIG)
    MODEL_KEYS.check(settings, configs.SENTENCE_CONFIG, BY_OBJECT)
    return settings


def read_transformer_settings(places: Places) -> tuple[dict[str, Any], str]:
    """Give the settings of the transformer module, and the name of their file."""
    for name in TRANSFORMER_CONFIGS:
        if settings := places.read(name):
            TRANSFORMER_KEYS.check(settings, name, BY_OBJECT)
            return settings, name
    return {}, TRANSFORMER_CONFIGS[0]


def section(settings: Mapping[str, Any], key: str, keys: configs.Keys, file: str) -> dict[str, Any]:
    """Give the checked content of a key that holds settings of its own."""
    inner = settings.get(key) or {}
    if not isinstance(inner, dict):
        raise configs.unsupported(key, inner, file, BY_OBJECT)
    keys.check(inner, f"{key} of {file}", BY_OBJECT)
    return inner
