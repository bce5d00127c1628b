"""The source's files, loaded without running their code or unpickling anything."""

import functools
from collections.abc import Collection
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
import transformers

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._source import configs
from onnxtransform._source.conversion.sources import WEIGHTS
from onnxtransform._source.places import Places

TOKENIZER = "tokenizer.json"
SAFELY = {"trust_remote_code": False, "local_files_only": True}
"""Pass these options to every ``from_pretrained``."""


class Checkpoint:
    def __init__(self, root: Path, destination: Path) -> None:
        self.root = root = root.absolute()
        self.places = Places.around(root / "model.onnx", 1)
        self.folder = self.places.folders[0]
        """This has config.json and the weights. It is the root, but for early embedders."""
        self.destination = destination
        """The source's configuration is here already. A family may add to it."""
        self.config = configs.read_model_config([self.folder])
        self.architecture = str((self.config.get("architectures") or [""])[0])
        self.model_type = str(self.config.get("model_type", ""))
        self.missing: list[str] = []
        """The checkpoint lacks these weights of the model that was loaded last."""
        self._check_code()
        self._check_weights()

    def _check_code(self) -> None:
        """Another class with the same weights would pass the check, which compares with itself.

        Many repositories keep their code after transformers has gained their architecture. But an
        embedder's own code often changes a known one, as by making a decoder bidirectional.
        """
        code, is_embedder = self.config.get("auto_map") or {}, len(self.places.modules()) > 1
        is_known = not self.architecture or hasattr(transformers, self.architecture)
        if code and self.model_type not in transformers.CONFIG_MAPPING:
            raise _own_code(f"transformers has no {self.model_type!r}")
        # sentence-transformers loads the usual class, whichever one saved the weights.
        if not is_known and (code or not is_embedder):
            raise _own_code(f"transformers has no {self.architecture!r}")
        if is_embedder and "AutoModel" in code:
            raise _own_code("config.json names it for 'AutoModel' in 'auto_map'")

    def _check_weights(self) -> None:
        """transformers would load the files that an index names, whatever they end in."""
        for key in ("quantization_config", "transformers_weights"):
            if self.config.get(key):
                hint = "convert the model's original, as save_pretrained() writes it by default."
                raise configs.unsupported(key, self.config[key], configs.MODEL_CONFIG, hint)
        index = configs.read_settings([self.folder], f"model{WEIGHTS}.index.json")
        for name in map(str, index.get("weight_map", {}).values()):
            if not name.endswith(WEIGHTS) or PureWindowsPath(name).name != name:
                raise ModelError(
                    f"The model keeps weights in {name!r}, which is not a safetensors file of its "
                    "own folder.",
                    "if you trust it, load it with transformers, and save it into a new folder "
                    "with save_pretrained().",
                )

    def load(self, kind: Any, *, unused: Collection[str] = (), **options: Any) -> Any:
        """Load the model in float32, with a class such as ``transformers.AutoModel``.

        transformers draws at random the weights that a checkpoint lacks. That is an error, unless
        their names start with one of ``unused``.
        """
        model, report = kind.from_pretrained(
            self.folder,
            **{"attn_implementation": "eager", **options},
            **SAFELY,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
        self.missing = sorted(report["missing_keys"])
        if lacking := [name for name in self.missing if not name.startswith(tuple(unused))]:
            raise ModelError(
                f"The checkpoint lacks the weights {listing(lacking, 4)} of "
                f"{type(model).__name__}, which would be random.",
                "check 'architectures' in config.json, or save the trained model again with "
                "save_pretrained().",
            )
        if self.config.get("auto_map") and (further := sorted(report["unexpected_keys"])):
            raise _own_code(f"{type(model).__name__} has no use for {listing(further, 4)}")
        return model.eval().requires_grad_(False)

    @functools.cached_property
    def tokenizer(self) -> Any:
        """Without its files, transformers makes a tokenizer that knows no word."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, **SAFELY)
        names = list(tokenizer.vocab_files_names.values())
        if names and not any((self.folder / name).is_file() for name in (*names, TOKENIZER)):
            raise ModelError(
                f"The model has no tokenizer, which is in files such as {listing(names)}.",
                "save the tokenizer that it was trained with into its folder, with "
                "save_pretrained().",
            )
        return tokenizer


def _own_code(evidence: str) -> ModelError:
    return ModelError(
        f"The model needs the code of its own repository, which is never run: {evidence}.",
        "export it to ONNX yourself, put model.onnx into a copy of its folder, and pass that.",
    )
