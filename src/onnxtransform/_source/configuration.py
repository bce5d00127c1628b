"""The files that say what a model by name is for."""

import functools
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from onnxtransform._platform.paths import last_part
from onnxtransform._source import configs
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.decoder_files import ENCODER, decoders_of, generates_from_encoder
from onnxtransform._source.originals import Original
from onnxtransform._source.places import CARD, Places
from onnxtransform._source.sentence import read_model_settings
from onnxtransform._source.sentence_modules import read_modules

Setting: TypeAlias = tuple[str, str, str]
"""A setting's name, its value and the file that it came from, as ``plan_`` lists them."""
_MODEL_TYPES = ("SentenceTransformer", "CrossEncoder")


@dataclass(frozen=True)
class Configuration:
    file: str
    """This is the path or the hub address of the main graph."""
    places: Places
    original: Original
    network: dict[str, Any]
    """This is the content of transformers' ``config.json``."""
    sentence: dict[str, Any]
    """This is what sentence-transformers saved about the model as a whole."""

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        places, original = bundle.places()
        assert original
        if places.remote:
            # Offline and without this list, a file that was never fetched would pass for absent.
            places.remote.listed()
        network, sentence = places.read(configs.MODEL_CONFIG), read_model_settings(original.places)
        if (kind := sentence.get("model_type", _MODEL_TYPES[0])) not in _MODEL_TYPES:
            raise configs.unsupported("model_type", kind, configs.SENTENCE_CONFIG)
        return cls(bundle.file, places, original, network, sentence)

    @property
    def architecture(self) -> str:
        return str((self.network.get("architectures") or [""])[0])

    @property
    def decoder_graphs(self) -> dict[str, str]:
        """A language model's further graphs and their files. Any encoder is the main graph."""
        return decoders_of(self.file)

    @property
    def has_encoder_and_decoder(self) -> bool:
        """Whether its configuration says that it generates from an encoder, or its files do."""
        if not self.modules and last_part(self.file).startswith(ENCODER):
            return bool(self.decoder_graphs)
        return generates_from_encoder(self.network, bool(self.modules))

    @property
    def default_prompt(self) -> str | None:
        return self.sentence.get("default_prompt_name")

    @functools.cached_property
    def modules(self) -> dict[str, Any] | None:
        """The work of sentence-transformers' modules, if they make the model an embedder."""
        return read_modules(self.original.places, self.sentence)

    @property
    def settings(self) -> list[Setting]:
        """The settings that hold whatever the model is for."""
        found = [("file", self.file, "")]
        if self.original.address:
            found.append(("original", self.original.address, f"base_model in {CARD}"))
        if self.default_prompt:
            found.append(("prompt", self.default_prompt, configs.SENTENCE_CONFIG))
        return found
