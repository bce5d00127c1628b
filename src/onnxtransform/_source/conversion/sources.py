"""The files of a model that has yet to be converted, in a folder or on the hub."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from onnxtransform._source.hub import SCHEME, HubFile, is_on_hub

_CONFIGURATION = (".json", ".txt", ".model", ".jinja", ".spm", ".md")


def _names_in(folder: Path) -> list[str]:
    found = (each for pattern in ("*", "*/*") for each in folder.glob(pattern) if each.is_file())
    return sorted(each.relative_to(folder).as_posix() for each in found)


def _needed(names: Iterable[str]) -> list[str]:
    paths = map(PurePosixPath, names)
    return [
        str(path)
        for path in paths
        if path.suffix in (*_CONFIGURATION, ".safetensors")
        and not path.name.startswith(".")
        and (len(path.parts) == 1 or (len(path.parts) == 2 and path.parts[0][0].isdigit()))
    ]


def configuration_files(folder: Path) -> list[str]:
    """The weights of a module behind the transformer count as configuration."""
    return [
        name
        for name in _needed(_names_in(folder))
        if ".safetensors" not in name or ("/" in name and not name.startswith("0_"))
    ]


@dataclass(frozen=True)
class Source:
    name: str
    """This is the folder's absolute path, or the repository's address with its commit."""
    files: list[str]
    remote: HubFile | None = None

    @classmethod
    def of(cls, model: str | os.PathLike[str]) -> "Source":
        if not is_on_hub(model):
            folder = Path(model).expanduser().absolute()
            return cls(str(folder), _names_in(folder))
        remote = HubFile.parse(str(model), "config.json")
        remote = remote._replace(revision=remote.download_any([remote.name]).name)
        return cls(f"{SCHEME}{remote.repo}@{remote.revision}", remote.listed(), remote)

    @property
    def has_weights(self) -> bool:
        return any(name.endswith(".safetensors") for name in _needed(self.files))

    def key(self) -> str:
        if self.remote:
            return f"{self.remote.repo.replace('/', '--')}-{self.remote.revision}"
        digest = hashlib.sha256()
        for name in _needed(self.files):
            with open(Path(self.name, name), "rb") as file:
                digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:40]

    def fetch(self) -> Path:
        return self.remote.download_any(_needed(self.files)) if self.remote else Path(self.name)
