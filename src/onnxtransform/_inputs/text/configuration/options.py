"""Turn a tokenizer and all its settings into the plain data that a binding and a pickle hold."""

import functools
import json
import sys
from typing import Any

from onnxtransform._inputs.text.configuration import classes, definitions, positions
from onnxtransform._inputs.text.configuration.added import is_token, text_of
from onnxtransform._inputs.text.configuration.stages import with_lowercase
from onnxtransform._source import configs
from onnxtransform._source.configs import BY_OBJECT

_NO_LIMIT = 10**9  # transformers writes 1e30 for a length that it does not know
_MODEL2VEC_LENGTH = 512
CLEANS_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


class Loaded:
    """A definition that is being changed, and the settings that go with it."""

    def __init__(self, text: str, settings: dict[str, Any], file: Any = None) -> None:
        self.file: dict[str, Any] = file or dict(json.loads(text))
        self.settings, self.lowers_texts = settings, False
        self._text, self._before = text, self._stages()

    def _stages(self) -> str:
        model = {k: v for k, v in self.file["model"].items() if k not in ("vocab", "merges")}
        return json.dumps({**self.file, "model": model}, sort_keys=True)

    def definition(self) -> str:
        """It stays in memory. With a line for each half of a merge, it is four times the size."""
        has_merges = _join_merges(self.file["model"])
        if self._text and not has_merges and self._stages() == self._before:
            return self._text
        dump = functools.partial(json.dumps, self.file, separators=(",", ":"))
        return min(dump(), dump(ensure_ascii=False), key=sys.getsizeof)


def _join_merges(model: dict[str, Any]) -> bool:
    """Write pairs in the older form, which takes less memory to load, and tell if they were."""
    merges = model.get("merges")
    if not isinstance(merges, list) or not merges or not all(map(_is_plain_pair, merges)):
        return False
    model["merges"] = [*map(" ".join, merges)]
    return True


def _is_plain_pair(merge: Any) -> bool:
    match merge:
        case [str() as left, str() as right]:  # in that form, the library skips a version's line
            return " " not in left + right and not left.startswith("#version")
    return False


def load_as(kind: classes.TokenizerClass | None, loaded: Loaded, added: dict[str, int]) -> None:
    """Do to the definition and its settings what transformers does as it loads them."""
    file, padding = loaded.file, loaded.file.get("padding") or {}
    suited = definitions.suited(kind or classes.PLAIN, file)
    loaded.settings = {
        # A class that is named by mistake says nothing about the inputs.
        **({"model_input_names": ["input_ids", "attention_mask"]} if kind is suited else {}),
        **suited.defaults,
        **({"pad_token": padding["pad_token"]} if padding and kind is suited else {}),
        **({"padding_side": padding["direction"].lower()} if padding else {}),
        **{f"{role}_token": token for role, token in suited.tokens.items()},
        **loaded.settings,
    }
    if kind is None:
        definitions.follow_settings(file, loaded.settings)
    definitions.rebuild(file, suited, loaded.settings, added)
    loaded.lowers_texts = suited is classes.SIGLIP and loaded.settings.get("do_lower_case", True)


def options_of(
    loaded: Loaded, network: dict[str, Any], text: dict[str, Any], modules: list[str]
) -> dict[str, Any]:
    settings, cut = loaded.settings, loaded.file.get("truncation") or {}
    if text.get("lowercase"):
        loaded.file["normalizer"] = with_lowercase(loaded.file.get("normalizer"))
    pad_id = network.get("pad_token_id")
    pad_id = pad_id if isinstance(pad_id, int) and pad_id >= 0 else None
    family = network.get("model_type") or settings.get("tokenizer_class")
    is_named = network.get("model_type") or classes.class_name(family, None) not in classes.GENERIC
    first = positions.first_position(family, pad_id) if is_named else None
    count = positions.position_count(network, first)
    most = _least(settings.get("model_max_length", settings.get("max_len")), count)
    if asked := text.get("max_length"):
        most = _least(asked, None if positions.may_exceed_positions(network) else count)
    pad_to = most if text.get("pads_to_length") else None
    inputs = settings.get("model_input_names") or ["token_type_ids", "attention_mask"]
    if pad_to and "Pooling" in modules:
        # Pooling leaves out the padding here, and takes it to be at the end.
        where = "its configuration, which also pads each text to the full length"
        if settings.get("padding_side") == "left":
            raise configs.unsupported("padding_side", "left", where, BY_OBJECT)
        if "attention_mask" not in inputs:
            raise configs.unsupported("model_input_names", inputs, where, BY_OBJECT)
    if positions.is_trained_with_padding(family):
        pad_to = pad_to or count or most
    static: dict[str, Any] = {"dropped_id": None, "token_characters": None}
    is_static = "StaticEmbedding" in modules
    if is_model2vec := definitions.is_model2vec(network):
        static = definitions.as_model2vec(loaded.file)
        most = network.get("max_length", _MODEL2VEC_LENGTH)
    elif is_static:
        most = cut.get("max_length")
    return {
        "definition": loaded.definition(),
        "max_length": most,
        "length_doubt": text.get("length_doubt", ""),
        "lowercase": bool(loaded.lowers_texts),
        "cut_side": settings.get("truncation_side") or cut.get("direction", "right").lower(),
        "pad_side": settings.get("padding_side") or "right",
        "pad_token": text_of(settings.get("pad_token")),
        "pad_id": pad_id,
        "pad_to": pad_to,
        "masks_padding": "attention_mask" in inputs,
        "first_position": first,
        "types": "token_type_ids" in inputs,
        "special_tokens": not (is_static or is_model2vec or text.get("leaves_special_tokens")),
        **static,
        "clean_up": bool(settings.get("clean_up_tokenization_spaces"))
        and ("merges" not in loaded.file["model"] or bool(settings.get(CLEANS_BPE))),
        "named_tokens": {k: text_of(v) for k, v in settings.items() if v and is_token(k, v)},
        "chat_control_tokens": settings.get("chat_control_tokens"),
        "needs_fit": "",
    }


def _least(*lengths: Any) -> int | None:
    known = [int(n) for n in lengths if isinstance(n, int | float) and 0 < n < _NO_LIMIT]
    return min(known, default=None)
