"""Read what sentence-transformers changes about tokenizing, and refuse unlisted settings."""

from collections.abc import Mapping
from typing import Any

from onnxtransform._inputs.text.configuration.settings import CONFIG, CONFIG_KEYS
from onnxtransform._source import configs
from onnxtransform._source.configs import BY_OBJECT
from onnxtransform._source.originals import Original
from onnxtransform._source.sentence import read_transformer_settings, section

PROCESSING_KEYS = configs.Keys(("common", "text"), ("audio", "image", "video", "chat_template"))
CALL_KEYS = configs.Keys(
    handled=("max_length", "padding", "padding_side", "add_special_tokens"),
    harmless=("return_tensors", "verbose"),
    only={"truncation": (True, "longest_first"), "pad_to_multiple_of": (None,)},
)
LOADING_KEYS = configs.Keys(
    handled={
        *("model_max_length", "padding_side", "truncation_side", "model_input_names"),
        *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space"),
    },
    harmless={*CONFIG_KEYS.harmless, "trust_remote_code"} - {"add_bos_token", "add_eos_token"},
)
_PADDINGS = (True, False, "longest", "do_not_pad", "max_length")
_TASK_LENGTHS = ("query_length", "document_length")


def read_prompts(settings: Mapping[str, Any]) -> dict[str, Any]:
    prompts = settings.get("prompts") or {}
    if not isinstance(prompts, dict) or not all(
        isinstance(p, str | None) for p in prompts.values()
    ):
        raise configs.unsupported("prompts", prompts, configs.SENTENCE_CONFIG, BY_OBJECT)
    return {"prompts": prompts, "default_prompt": settings.get("default_prompt_name")}


def read_text_settings(original: Original) -> dict[str, Any]:
    """Give what sentence-transformers changes about tokenizing. It is empty for other models."""
    settings, file = read_transformer_settings(original.places)
    if "message" in (settings.get("modality_config") or ()):
        raise configs.unsupported(
            "modality_config",
            "message",
            file,
            "put each text into the model's chat template yourself, and " + BY_OBJECT,
        )
    name = "tokenizer_args" if "tokenizer_args" in settings else "processor_kwargs"
    loading = section(settings, name, LOADING_KEYS, file)
    processing = section(settings, "processing_kwargs", PROCESSING_KEYS, file)
    call: dict[str, Any] = {}
    for key in ("text", "common"):
        call |= section(processing, key, CALL_KEYS, f"processing_kwargs of {file}")
    if call.get("padding", True) not in _PADDINGS:
        raise configs.unsupported("padding", call["padding"], file, BY_OBJECT)
    lengths = [
        call.get("max_length"),
        loading.get("model_max_length"),
        settings.get("max_seq_length"),
    ]
    if any(not isinstance(each, int | float | None) for each in lengths):
        raise configs.unsupported("the length", lengths, file, BY_OBJECT)
    doubt = (
        original.doubt
        and f"The model's card names an original, which may cut texts. {original.doubt}"
    )
    for key in _TASK_LENGTHS:
        if settings.get(key) and not call.get("max_length"):
            doubt = (
                f"The model has {settings[key]} for {key} in {file}, so the length depends on "
                "whether the texts are queries or documents."
            )
    if original.address and (most := original.places.read(CONFIG).get("model_max_length")):
        loading = {"model_max_length": most, **loading}  # where later versions keep the length
    found = {
        "max_length": next(filter(None, lengths), None),
        "length_doubt": doubt,
        "lowercase": settings.get("do_lower_case"),
        "pads_to_length": call.get("padding") == "max_length",
        "leaves_special_tokens": not call.get("add_special_tokens", True),
        "tokenizer": loading | {key: call[key] for key in ["padding_side"] if call.get(key)},
    }
    return {key: value for key, value in found.items() if value}
