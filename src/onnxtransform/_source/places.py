"""The folders that hold a model's configuration, on this machine or in the hub's cache."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxtransform._source import configs
from onnxtransform._source.hub import HubFile, is_on_hub

MODULES, CARD = "modules.json", "README.md"
CONVERSION = "conversion.json"
"""``convert`` notes here what it made the folder from."""
LOGIT_SCALE = "logit_scale.json"
"""Where CLIP's towers are two files, this holds what makes logits of their cosines."""
# sentence-transformers takes the first of these that is there.
TRANSFORMER_CONFIGS = tuple(
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
PROCESSOR_FILES = "preprocessor_config.json", "processor_config.json"
"""A model that reads anything but text has one of these."""
_SMALL_FILES = (
    configs.MODEL_CONFIG,
    configs.SENTENCE_CONFIG,
    MODULES,
    CARD,
    *TRANSFORMER_CONFIGS,
    "tokenizer_config.json",
    *PROCESSOR_FILES,
)
_MODULE_KEYS = configs.Keys(("type", "path"), ("idx", "name"), {"kwargs": (None, [], {})})


@dataclass(frozen=True)
class Places:
    folders: list[Path]
    """They are searched in this order, which starts at the folder of the model's transformer."""
    remote: HubFile | None = None
    """Any file of the repository, at the commit that the folders hold."""
    root: Path | None = None
    """The top of that repository in the cache."""

    @classmethod
    def around(cls, file: Any, levels: int = configs.MODEL_LEVELS, top: Any = None) -> "Places":
        """``top`` is the folder that the user named. What lies above it is not the model's."""
        folders = configs.folders_of(file, _SMALL_FILES, levels)
        if is_on_hub(file):
            remote = HubFile.parse(str(file))
            root = folders[0].joinpath(*[os.pardir] * remote.name.count("/"))
            root = Path(os.path.normpath(root))
            places = cls(folders, remote._replace(revision=root.name), root)
        else:
            places = cls(folders[:1] if top and _stands_alone(folders, top) else folders)
        return places._with_transformer()

    def _with_transformer(self) -> "Places":
        """Early models of sentence-transformers keep the transformer in a folder of its own."""
        modules = self.modules()
        if not modules or (inner := modules[0][1]) in self.folders:
            return self
        self.fetch([*_SMALL_FILES, "tokenizer.json"], [inner])
        return Places([inner, *self.folders], self.remote, self.root) if inner.is_dir() else self

    def fetch(self, names: Iterable[str], folders: list[Path] | None = None) -> None:
        """Download those of the files that exist, if the model is on the hub."""
        if self.remote and self.root:
            inside = [each.relative_to(self.root) for each in folders or self.folders]
            self.remote.download_any([(at / name).as_posix() for name in names for at in inside])

    def with_files(self, names: Iterable[str]) -> "Places":
        """Give these places, once any of the files that they lack have been fetched."""
        if lacking := [name for name in names if name not in _SMALL_FILES]:
            self.fetch(lacking)
        return self

    def find(self, name: str) -> Path | None:
        return configs.find(self.folders, name)

    def read(self, name: str) -> dict[str, Any]:
        return configs.read_settings(self.folders, name)

    def subfolders(self) -> list[Path]:
        """List the folders inside the model's own, which on the hub need not be fetched yet."""
        if self.remote and self.root:
            found = {(self.root / name).parent for name in self.remote.listed()}
            return sorted(each for each in found if each.parent in self.folders)
        return sorted(each for at in self.folders for each in at.glob("*") if each.is_dir())

    def modules(self) -> list[tuple[str, Path]]:
        """List the class and the folder of each entry in ``modules.json``."""
        if not (path := self.find(MODULES)):
            return []
        entries = configs.read_file(path, _entries)
        own = "sentence_transformers."
        return [
            (kind.rpartition(".")[2] if kind.startswith(own) else kind, path.parent / folder)
            for kind, folder in ((str(each.get("type")), each.get("path", "")) for each in entries)
        ]

    def check_modules(self) -> None:
        if path := self.find(MODULES):
            for entry in configs.read_file(path, _entries):
                _MODULE_KEYS.check(entry, MODULES)


def _entries(data: bytes) -> list[dict[str, Any]]:
    entries = [dict(each) for each in json.loads(data)]
    if any(os.path.isabs(at) or ".." in at for at in (each.get("path", "") for each in entries)):
        raise ValueError("a module lies outside the model's folder")
    return entries


def _stands_alone(folders: list[Path], top: Any) -> bool:
    """A folder named 'onnx' is part of the model above it, even with a copy of its config.json."""
    is_top = folders[0].name == Path(os.path.abspath(os.path.expanduser(top))).name
    is_part = folders[0].name in ("onnx", "0_Transformer")
    return is_top and not is_part and bool(configs.find(folders[:1], configs.MODEL_CONFIG))
