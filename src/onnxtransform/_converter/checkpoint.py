"""The source's files, loaded without running their code or unpickling anything."""

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers

from onnxtransform._core.errors import ModelError, listing
from onnxtransform._source import configs
from onnxtransform._source.places import Places

SAFELY = {"trust_remote_code": False, "local_files_only": True}
"""Pass these options to every ``from_pretrained``."""


class Checkpoint:
    def __init__(self, root: Path, destination: Path) -> None:
        self.root = root
        self.places = Places.around(root / "model.onnx", 1)
        self.folder = self.places.folders[0]
        """This has config.json and the weights. It is the root, but for early embedders."""
        self.destination = destination
        """The source's configuration is here already. A family may add to it."""
        self.config = configs.read_model_config([self.folder])
        self.architecture = str((self.config.get("architectures") or [""])[0])
        self.model_type = str(self.config.get("model_type", ""))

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
        return model.eval().requires_grad_(False)

    @functools.cached_property
    def tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.folder, **SAFELY)
