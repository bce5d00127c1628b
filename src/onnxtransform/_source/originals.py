"""Find the model that a repository on the hub is a conversion of.

A conversion to ONNX seldom copies the files of sentence-transformers, but its card names the
original as its ``base_model``. The card of a fine-tuned model has that key too.
"""

from typing import Any, NamedTuple

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.extras import import_extra
from onnxtransform._source import configs
from onnxtransform._source.hub import SCHEME
from onnxtransform._source.places import CARD, CONVERSION, MODULES, PROCESSOR_FILES, Places

_MOST_CONVERSIONS = 3
_OWN_WEIGHTS = (".safetensors", ".bin", ".h5", ".msgpack")
_SAME_IN_A_COPY = ("model_type", "hidden_size", "num_hidden_layers", "vocab_size", "id2label")


class Original(NamedTuple):
    """The location of a model's files for sentence-transformers, if it has any."""

    places: Places
    address: str = ""
    """The other repository and its commit, if the files are not the model's own."""
    is_plain: bool = False
    """Whether this is known to be a model of transformers, published without those files."""
    doubt: str = ""
    """This says why a model that the card names could not be used."""


def original_of(places: Places) -> Original:
    """A local folder is never looked up. Nor is a model that reads no text."""
    if not places.remote and _is_converted(places):
        return Original(places, is_plain=True)  # convert carries along all that there is
    if not places.remote or places.find(MODULES) or any(map(places.find, PROCESSOR_FILES)):
        return Original(places)
    try:
        return _followed(places)
    except ModelError as error:
        return Original(places, doubt=str(error.cause))


def _is_converted(places: Places) -> bool:
    """Another program may write a file of that name."""
    path = places.find(CONVERSION)
    return bool(path and configs.read_file(path, lambda data: b'"differences"' in data))


def _followed(own: Places) -> Original:
    places, address = own, ""
    for _ in range(_MOST_CONVERSIONS):
        card = _card(places)
        named, relation = card.get("base_model") or [], card.get("base_model_relation")
        bases = named if isinstance(named, list) else [named]
        if not bases and not address:
            return Original(own, is_plain=_is_known_to_have_weights(own))
        if not bases or (address and _has_weights(places)):
            return Original(places, address, _has_weights(places))
        if len(bases) > 1 or relation not in (None, "quantized"):
            return Original(own, is_plain=_has_weights(own))
        if (
            relation is None
            and _has_weights(places)
            and card.get("library_name") != "transformers.js"
        ):
            return Original(own)  # a copy and a fine-tuned model look alike
        places = Places.around(f"{SCHEME}{bases[0]}/{MODULES}", 1)
        assert places.remote
        places.remote.listed()  # offline, a file that was never fetched would pass for absent
        address = f"{places.remote.repo}@{places.remote.revision}"
        if not _is_copy(own.read(configs.MODEL_CONFIG), places.read(configs.MODEL_CONFIG)):
            return Original(own)
        if places.find(MODULES):
            return Original(places, address)
    raise ModelError(f"The cards lead from one conversion to another, up to {short(address)}.")


def _card(places: Places) -> dict[str, Any]:
    if not (path := places.find(CARD)):
        return {}
    try:
        return import_extra("huggingface_hub", "hub").metadata_load(path) or {}
    except Exception as error:  # those of the YAML parser share no base with the others
        cause = " ".join(str(error).split())
        raise ModelError(f"The header of the model's {CARD} cannot be read: {cause}") from None


def _has_weights(places: Places) -> bool:
    """Whether the repository has weights that transformers loads."""
    assert places.remote
    return any(name.endswith(_OWN_WEIGHTS) and "/" not in name for name in places.remote.listed())


def _is_known_to_have_weights(places: Places) -> bool:
    try:
        return _has_weights(places)
    except ModelError:
        return False


def _is_copy(own: dict[str, Any], other: dict[str, Any]) -> bool:
    heads = [any("Classification" in n for n in c.get("architectures") or ()) for c in (own, other)]
    shared = [key for key in _SAME_IN_A_COPY if key in own and key in other]
    return heads[0] == heads[1] and all(own[key] == other[key] for key in shared)
