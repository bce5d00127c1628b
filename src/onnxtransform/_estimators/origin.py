"""Where an estimator's model comes from, and the proof that it is still the fitted one."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

import onnx

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import ModelError
from onnxtransform._model.configs import (
    MODEL_CONFIG,
    MODEL_LEVELS,
    folders_of,
    has_model_config,
    read_model_config,
)
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.hub import is_on_hub
from onnxtransform._model.in_memory import as_files, as_proto
from onnxtransform._model.model import InMemory, Model, locate, open_model
from onnxtransform._model.pretrained.config import read_pretrained
from onnxtransform._model.pretrained.conversions import Original, original_of
from onnxtransform._model.pretrained.files import names_a_model
from onnxtransform._model.pretrained.images import IMAGE_FILES, read_preprocessor
from onnxtransform._model.pretrained.places import Places
from onnxtransform._model.tokenizer.definitions import of_object
from onnxtransform._model.tokenizer_files import StandIn, read_tokenizer
from onnxtransform._platform.paths import last_part

_AUTO_EMBED_BYTES = 256 * MIB
_HASH_ASIDE_BYTES = 4 * MIB


@dataclass
class Origin:
    source: Any
    """The ``model`` parameter that this stands for."""
    path: str | None = None
    """Where it was found: an absolute path, or a hub address with its commit."""
    embedded: tuple[str, dict[str, bytes]] | None = None
    """From a pickle: the main file's name, and all files."""
    fingerprint: str | None = None
    """That of the fitted model."""
    tokenizers: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    """Those that were read so far, by ``Text.tokenizer``. The model's own has an empty name."""
    multi_label: bool | None = None
    """Whether the model's configuration says that a row may have several classes, once read."""
    configuration: dict[str, Any] | None = field(default=None, repr=False)
    """That of a model by name, once read."""
    preprocessor: dict[str, Any] | None = field(default=None, repr=False)
    """The image configuration beside a model that was given as a file, once read."""
    files: ModelFiles | None = field(default=None, repr=False)
    _found: tuple[Places, Original | None] | None = field(default=None, init=False, repr=False)

    def stands_for(self, source: Any) -> bool:
        return source is self.source or (
            isinstance(source, str | os.PathLike)
            and isinstance(self.source, str | os.PathLike)
            and os.fspath(source) == os.fspath(self.source)
        )

    def unfitted(self, source: Any) -> "Origin":
        """For a clone or a new fit, which take the files as they are now."""
        if self.embedded:
            return Origin(
                source,
                self.path,
                self.embedded,
                tokenizers=dict(self.tokenizers),
                multi_label=self.multi_label,
                configuration=self.configuration,
                preprocessor=self.preprocessor,
            )
        return Origin(source, None if is_on_hub(source) else self.path)

    def is_found_again(self) -> bool:
        """Whether another process on this machine can open it, wherever that process runs."""
        if self.embedded or isinstance(self.source, InMemory):
            return False
        if not is_on_hub(self.source):
            with contextlib.suppress(ModelError):
                self.path = self.path or locate(self.source).path
        return True

    def is_same_place(self, other: "Origin") -> bool:
        """Whether ``other``, which has the same source and is unopened, finds these files."""
        if self.embedded or other.embedded:
            return self.embedded == other.embedded
        if is_on_hub(self.source):
            return True
        return (other.path or locate(other.source).path) == self.path

    def has_same_settings(self, other: "Origin", tokenizers: list[Any]) -> bool:
        """Whether local files other than the model's still say what was read from them."""
        if self.embedded or is_on_hub(self.source):
            used = [given for given in tokenizers if given is not None and not is_on_hub(given)]
        elif (
            other.configured() != self.configuration
            or (self.multi_label is not None and other.is_multi_label() != self.multi_label)
            or (self.preprocessor is not None and other.image_configuration() != self.preprocessor)
        ):
            return False
        else:
            used = tokenizers or [None] * len(self.tokenizers)
        return all(other.tokenizer(given) == self.tokenizer(given) for given in used)

    def tokenizer(self, given: Any, stand_in: StandIn = lambda _: None) -> dict[str, Any]:
        key = (
            given.as_posix() if isinstance(given, PurePath) else "" if given is None else str(given)
        )
        if held := of_object(given):
            key = hashlib.sha256(repr(held).encode()).hexdigest()
        if key not in self.tokenizers:
            has_folder = isinstance(self._file(), str | os.PathLike) and not self.embedded
            places, original = self._places() if has_folder else (None, None)
            self.tokenizers[key] = read_tokenizer(given, places, original, stand_in)
        return self.tokenizers[key]

    def _places(self) -> tuple[Places, Original | None]:
        """Look them up once, so that all that is read comes from one commit of the original."""
        if self._found is None:
            by_name = self._is_by_name()
            places = Places.around(self._file(), top=self.source if by_name else None)
            self._found = places, original_of(places) if by_name else None
        return self._found

    def _file(self) -> Any:
        """Where the model's own file is, if it has one."""
        if not self.path and not self.embedded and names_a_model(self.source):
            self.path = locate(self.source).path
        return self.path or self.source

    def configured(self) -> dict[str, Any] | None:
        """The configuration of a model by name. None for a file."""
        if self.configuration is None and not self.embedded and self._is_by_name():
            places, original = self._places()
            assert original
            self.configuration = read_pretrained(self._file(), places, original)
        return self.configuration

    def _is_by_name(self) -> bool:
        """A relative path may lead nowhere by now, but then its last part is not the file's."""
        if not isinstance(self.source, str | os.PathLike):
            return False
        local = self.path and not is_on_hub(self.source)
        return names_a_model(self.source) or bool(
            local and last_part(self.source) != last_part(str(self.path))
        )

    def _folders(self, names: Sequence[str]) -> list[Path]:
        """Give those that may hold files of these names."""
        if self.embedded or not isinstance(self._file(), str | os.PathLike):
            return []
        if self._is_by_name():
            return self._places()[0].folders
        return folders_of(self._file(), names, MODEL_LEVELS)

    def is_multi_label(self) -> bool:
        if self.multi_label is None:
            folders = self._folders([MODEL_CONFIG])
            network = read_model_config(folders) if has_model_config(folders) else {}
            self.multi_label = network.get("problem_type") == "multi_label_classification"
        return self.multi_label

    def image_configuration(self) -> dict[str, Any]:
        """The result is empty if there is none beside the model."""
        if self.preprocessor is None:
            self.preprocessor = read_preprocessor(self._folders(IMAGE_FILES)) or {}
        return self.preprocessor

    def pin(self) -> None:
        """Note the opened files' fingerprint, unless that was done."""
        if self.files and not self.fingerprint:
            self.fingerprint = self.files.fingerprint()

    @contextlib.contextmanager
    def pinning(self) -> Iterator[None]:
        """The same, on another thread while the block runs. It takes half as long as loading."""
        if self.files is None or self.files.size < _HASH_ASIDE_BYTES:
            yield
            self.pin()
            return
        abandoned = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            try:
                fingerprint = thread.submit(self.files.fingerprint, abandoned)
                yield
                self.fingerprint = fingerprint.result()
            finally:
                abandoned.set()

    def changed(self) -> bool:
        return self.files is not None and self.files.changed(self.fingerprint)

    def open(self, check: Callable[[ModelFiles], None] = lambda _: None) -> Model:
        """``check`` may refuse the files before they are parsed."""
        if self.files is not None and not self.changed():
            check(self.files)
            return open_model(self.files)
        if self.embedded:
            files = ModelFiles(self.embedded[0], None, self.embedded[1])
        else:
            files = locate(self.path or self.source)
        check(files)
        model = open_model(files)
        if self.fingerprint and not self.embedded and files.fingerprint() != self.fingerprint:
            raise ModelError(
                f"The model {files} is not the one that this estimator was fitted with.",
                "restore the old files, point to them with set_params(model=...), or fit again.",
            )
        self.files, self.path = files, self.path or files.path
        return model

    def to_plain(self, embed: bool | str) -> dict[str, Any]:
        """A model that has no path is always embedded, and then stands in for the parameter."""
        source, embedded = self.source, self.embedded
        in_memory = isinstance(source, InMemory)
        if embed is False and not in_memory:
            embedded = None
        elif in_memory and not self.fingerprint:
            embedded = "", as_files(source)
        elif not embedded:
            embedded = self._contents(always=in_memory or embed is True)
        form = "proto" if isinstance(source, onnx.ModelProto) else "bytes"
        return {
            "source": None if in_memory else source,
            "form": form if in_memory else "path",
            "path": None if embedded else self.path,
            "embedded": embedded,
            "fingerprint": self.fingerprint,
            "tokenizers": self.tokenizers,
            "multi_label": self.multi_label,
            "configuration": self.configuration,
            "preprocessor": self.preprocessor,
        }

    def _contents(self, always: bool) -> tuple[str, dict[str, bytes]] | None:
        origin = self if self.fingerprint else replace(self, files=None)
        try:
            if origin.files is None or origin.changed():
                origin.open()
        except ModelError:
            if always or (self.files is not None and self.fingerprint):
                raise
            return None  # there is no model yet, or not on this machine: the path goes along
        assert origin.files is not None
        self.path = self.path or origin.path
        small = origin.files.size <= _AUTO_EMBED_BYTES
        return (origin.files.main, origin.files.contents()) if always or small else None

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Origin":
        source = plain["source"]
        if plain["form"] != "path":
            files = plain["embedded"][1]
            source = as_proto(files) if plain["form"] == "proto" else files[""]
        return cls(source, **{k: v for k, v in plain.items() if k not in ("source", "form")})
