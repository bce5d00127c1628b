"""Read what a model's ``config.json`` says about the positions of its tokens."""

from collections.abc import Mapping
from typing import Any

# These follow fairseq, whose positions start after the pad id. Each starts a model_type, or the
# name of a tokenizer's class.
_AFTER_PAD = (
    *("roberta", "xlmroberta", "camembert", "data2vectext", "ibert", "longformer", "luke", "mpnet"),
    *("xmod", "esm", "markuplm", "lilt", "layoutlmv3", "altclip", "bridgetower", "clap"),
)
_FAIRSEQ_PAD_ID = 1
# These have a table with a vector for each position, so no longer text can run.
_LEARNED = (
    *_AFTER_PAD,
    *("bert", "distilbert", "albert", "electra", "mobilebert", "convbert", "squeezebert", "ernie"),
    *("gpt2", "opt", "bart", "clip", "siglip", "dpr"),
)
# A configuration leaves out the text tower's positions where they are these.
_USUAL_POSITIONS = {"siglip": 64, "clip": 77}


def _family(name: Any) -> str:
    return "".join(filter(str.isalnum, name)).lower() if isinstance(name, str) else ""


def first_position(family: Any, pad_id: int | None) -> int | None:
    """The result is None if the files do not say what kind of model it is."""
    if not _family(family):
        return None
    if not _family(family).startswith(_AFTER_PAD):
        return 0
    return (_FAIRSEQ_PAD_ID if pad_id is None else pad_id) + 1


def position_count(network: Mapping[str, Any], first: int | None) -> int | None:
    """Count the tokens that the model has positions for."""
    family = _family(network.get("model_type"))
    text = network.get("text_config")
    text = text if isinstance(text, dict) else network
    # T5's n_positions is only a note of how it was trained.
    count = text.get("max_position_embeddings") or ("t5" not in family and text.get("n_positions"))
    count = count or next((n for key, n in _USUAL_POSITIONS.items() if family.startswith(key)), 0)
    return count - (first or 0) if isinstance(count, int) and count > 0 else None


def may_exceed_positions(network: Mapping[str, Any]) -> bool:
    """Rotary and relative positions go on past the number in the configuration."""
    family = _family(network.get("model_type"))
    is_absolute = network.get("position_embedding_type", "absolute") == "absolute"
    return not is_absolute or bool(family and not family.startswith(_LEARNED))


def is_trained_with_padding(family: Any) -> bool:
    """SigLIP pools its last position, and was trained on texts that are padded to all of them."""
    return _family(family).startswith("siglip")
