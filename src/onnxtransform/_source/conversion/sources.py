"""The files of a model that has yet to be converted, in a folder or on the hub."""

import functools
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import ModelError, short
from onnxtransform._source.configs import MODEL_CONFIG
from onnxtransform._source.hub import SCHEME, HubFile, is_on_hub
from onnxtransform._source.places import MODULES, Places

WEIGHTS = ".safetensors"
_WHOLE, _INDEX = f"model{WEIGHTS}", f"model{WEIGHTS}.index.json"
_PICKLED = re.compile(r"pytorch_model.*\.bin|.*\.pth?")
# A folder of the user's own may also hold their data and logs, which must stay behind.
_CONFIGURATION = re.compile(
    r"(\w+_)?config(_\w+)?\.json|sentence_.+_config\.json"
    r"|(modules|tokenizer|special_tokens_map|added_tokens|normalizer|tekken|chat_template)\.json"
    r"|(\w+_)?vocab(_\w+)?\.(json|txt)|(merges|dict)\.txt|bpe\.codes|\w.*\.(model|spm|tiktoken)"
    r"|chat_template\.jinja|README\.md|(LICENSE|NOTICE)(\.\w+)?"
)
_NUMBERED = re.compile(r"\d+_[A-Z][A-Za-z]+")


@dataclass(frozen=True)
class Source:
    name: str
    """This is the folder's absolute path, or the repository's address with its commit."""
    root: Path
    """For a repository, this folder holds what has been fetched so far."""
    remote: HubFile | None = None

    @classmethod
    def of(cls, model: str | os.PathLike[str]) -> "Source":
        if is_on_hub(model) and HubFile.is_repository(str(model)):
            remote = HubFile.parse(str(model), MODEL_CONFIG)
            root = remote.download_any([MODEL_CONFIG, MODULES])
            remote = remote._replace(revision=root.name)
            return cls(f"{SCHEME}{remote.repo}@{remote.revision}", root, remote)
        if isinstance(model, str | os.PathLike) and os.path.isdir(os.path.expanduser(model)):
            root = Path(model).expanduser().absolute()
            return cls(str(root), root)
        shown = repr(os.fspath(model)) if isinstance(model, str | os.PathLike) else short(model)
        raise ModelError(
            f"{shown} is neither a folder nor a repository on the hub.",
            "pass the folder that save_pretrained() wrote, or 'hf://owner/repo'.",
        )

    def _listing(self) -> list[list[PurePosixPath]]:
        """List the files of the root, and of each module of sentence-transformers."""
        modules = [at.relative_to(self.root).as_posix() for _, at in Places([self.root]).modules()]
        if self.remote:
            names = self.remote.listed()
        else:
            patterns = ("*", "*/*", *(f"{folder}/*" for folder in modules if "/" in folder))
            found = (each for pattern in patterns for each in self.root.glob(pattern))
            names = [each.relative_to(self.root).as_posix() for each in found if each.is_file()]
        folders: dict[str, list[PurePosixPath]] = {}
        for path in map(PurePosixPath, sorted(names)):
            folder = str(path.parent)
            is_own = folder in (".", *modules) or _NUMBERED.fullmatch(folder)
            if is_own and not path.name.startswith("."):
                folders.setdefault(folder, []).append(path)
        return list(folders.values())

    def files(self) -> list[str]:
        """Name the configuration and the weights, which are all that a conversion reads."""
        found = []
        for paths in self._listing():
            found += [path for path in paths if _CONFIGURATION.fullmatch(path.name)]
            whole = [path for path in paths if path.name == _WHOLE]
            # Mistral's repositories hold all weights once more, for a library of its own.
            parts = (path for path in paths if not path.name.startswith("consolidated"))
            found += whole or [path for path in parts if path.name.endswith((WEIGHTS, _INDEX))]
        return list(map(str, found))

    def check(self, subject: str) -> None:
        """Refuse what cannot be converted, as far as the names of its files show that."""
        listing = self._listing()
        names = {path.name for paths in listing for path in paths}
        if "adapter_config.json" in names:
            raise ModelError(
                f"{subject} holds an adapter, which is not a whole model.",
                "save the result of PEFT's merge_and_unload() with save_pretrained(), and its "
                "tokenizer too, into a new folder.",
            )
        for paths in listing:
            pickled = [str(path) for path in paths if _PICKLED.fullmatch(path.name)]
            if pickled and not any(path.suffix == WEIGHTS for path in paths):
                raise ModelError(
                    f"{subject} has weights only as the pickle {pickled[0]!r}, which is never "
                    "loaded, since a pickle can run code.",
                    "if you trust it, load the model with its own library, and save it into a new "
                    "folder with save_pretrained(), which writes safetensors.",
                )
        if MODEL_CONFIG not in names or names.isdisjoint([_WHOLE, _INDEX]):
            raise ModelError(
                f"{subject} lacks {_WHOLE if MODEL_CONFIG in names else MODEL_CONFIG}, so there "
                "is nothing to convert.",
                "pass the folder that has the model's ONNX file, or the one that "
                "save_pretrained() wrote.",
            )

    def key(self) -> str:
        """Give the commit, or a hash of the files that is as long."""
        if self.remote:
            return str(self.remote.revision)
        digest = hashlib.sha256()
        for name in self.files():
            digest.update(os.fsencode(name) + _digest(self.root / name))
        return digest.hexdigest()[:40]

    def fetch(self) -> None:
        if self.remote:
            names = self.files()
            self.remote.download_any([name for name in names if not name.endswith(WEIGHTS)])
            for name in names:
                if name.endswith(WEIGHTS):  # one by one, each shows its own progress
                    self.remote.neighbour(name).download()


def _digest(path: Path) -> bytes:
    """A search locates its model for each fit, so a large file is read only once it changes."""
    try:
        status = path.stat()
        read = _read_digest if status.st_size > MIB else _read_digest.__wrapped__
        return read(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise ModelError(
            f"{str(path)!r} cannot be read: {error.strerror}.", "check its permissions."
        ) from None


@functools.lru_cache(256)
def _read_digest(path: Path, _status: tuple[int, ...]) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
