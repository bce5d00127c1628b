"""A model's graphs and configuration, and the proof that they are still the fitted ones."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import onnx

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import ModelError
from onnxtransform._core.message import InPython
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.in_memory import InMemory, as_files, as_proto
from onnxtransform._model.model import Model, open_model
from onnxtransform._platform.paths import last_part
from onnxtransform._source.configs import MODEL_LEVELS, folders_of
from onnxtransform._source.conversion.cache import cache_key, found_again, not_as_fitted
from onnxtransform._source.hub import is_on_hub
from onnxtransform._source.locating import locate, names_a_model
from onnxtransform._source.originals import Original, original_of
from onnxtransform._source.places import Places

T = TypeVar("T")
MAIN = "model"
"""This names the graph in the file that the ``model`` parameter leads to."""
_AUTO_EMBED_BYTES = 256 * MIB
_HASH_ASIDE_BYTES = 4 * MIB


@dataclass
class Bundle:
    source: Any
    """This is the ``model`` parameter that the bundle stands for."""
    path: str | None = None
    """The main graph was found at this absolute path, or at this hub address with its commit."""
    embedded: tuple[str, dict[str, bytes]] | None = None
    """A bundle from a pickle may have the main file's name here, and the bytes of all files."""
    fingerprint: str | None = None
    """This is a hash of all the files of all graphs, as they were in ``fit``."""
    other_graphs: Mapping[str, str] = field(default_factory=dict)
    """The name of each further graph leads to its file, in the folder of the main one."""
    readings: dict[str, Any] = field(default_factory=dict, repr=False)
    """The configuration that was read so far, as plain data that pickles carry."""
    files: ModelFiles | None = field(default=None, repr=False)
    variant: str | None = None
    """This is the ``variant`` parameter, which chooses among the files of the source."""
    _outside: set[str] = field(default_factory=set, repr=False)
    _found: tuple[Places, Original | None] | None = field(default=None, init=False, repr=False)

    def stands_for(self, source: Any, variant: str | None = None) -> bool:
        if variant != self.variant:
            return False
        return source is self.source or (
            isinstance(source, str | os.PathLike)
            and isinstance(self.source, str | os.PathLike)
            and os.fspath(source) == os.fspath(self.source)
        )

    def unfitted(self, source: Any) -> "Bundle":
        """Give the bundle for a clone or a new fit, which take the files as they are now."""
        if self.embedded:
            readings = dict(self.readings)
            return Bundle(source, self.path, self.embedded, readings=readings, variant=self.variant)
        may_move_on = is_on_hub(source) or cache_key(self.path, self.source)
        return Bundle(source, None if may_move_on else self.path, variant=self.variant)

    def is_found_again(self) -> bool:
        """Tell whether another process on this machine can open it, wherever that one runs."""
        if self.embedded or isinstance(self.source, InMemory):
            return False
        if not is_on_hub(self.source):
            with contextlib.suppress(ModelError):
                self.path = self.path or locate(self.source, self.variant).path
        return True

    def is_same_place(self, other: "Bundle") -> bool:
        """Tell whether ``other``, which has the same source and is unopened, finds these files."""
        if self.embedded or other.embedded:
            return self.embedded == other.embedded
        if is_on_hub(self.source):
            return True
        return (other.path or locate(other.source, other.variant).path) == self.path

    def has_same_readings(self, other: "Bundle", read: Callable[["Bundle"], None]) -> bool:
        """Tell whether local files still say what was read from them. The hub is not asked."""
        if is_on_hub(self.source):
            own = {key: value for key, value in self.readings.items() if key not in self._outside}
            other = replace(self, readings=own)
            other._found = self._found
        with contextlib.suppress(ModelError):
            read(other)
        return all(key in other.readings for key in self.readings) and all(
            other.readings[key] == value for key, value in self.readings.items()
        )

    def reading(self, key: str, read: Callable[[], T], *, outside: bool = False) -> T:
        """Read a part of the configuration once. ``outside`` says that it is in other files."""
        if key not in self.readings:
            self.readings[key] = read()
            self._outside |= {key} if outside else set()
        return self.readings[key]  # type: ignore[no-any-return]

    @property
    def file(self) -> Any:
        """Where the main graph's file is, or the model itself if it has none."""
        if not self.path and not self.embedded and names_a_model(self.source):
            self.path = locate(self.source, self.variant).path
        return self.path or self.source

    @property
    def has_folder(self) -> bool:
        return not self.embedded and isinstance(self.file, str | os.PathLike)

    @property
    def is_named(self) -> bool:
        """Whether the source is a folder or a repository that can be read, and not one file."""
        if self.embedded or not isinstance(self.source, str | os.PathLike):
            return False
        # A relative path may lead nowhere by now, but then its last part is not the file's.
        local = self.path and not is_on_hub(self.source)
        return names_a_model(self.source) or bool(
            local and last_part(self.source) != last_part(str(self.path))
        )

    def places(self) -> tuple[Places, Original | None]:
        """Look the folders up once, so that all that is read comes from one commit."""
        if self._found is None:
            places = Places.around(self.file, top=self.source if self.is_named else None)
            self._found = places, original_of(places) if self.is_named else None
        return self._found

    def folders(self, names: Sequence[str]) -> list[Path]:
        """Give the folders that may hold files of these names, which are fetched from the hub."""
        if not self.has_folder:
            return []
        if not self.is_named:
            return folders_of(self.file, names, MODEL_LEVELS)
        return self.places()[0].with_files(names).folders

    def pin(self) -> None:
        """Note the opened files' fingerprint, unless that was done."""
        if self.files and not self.fingerprint:
            self.fingerprint = self.files.fingerprint()

    @contextlib.contextmanager
    def pinning(self) -> Iterator[None]:
        """Pin on another thread while the block runs, since that takes half as long as loading."""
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

    def open(self, check: Callable[[list[ModelFiles]], None] = lambda _: None) -> dict[str, Model]:
        """Open each graph. ``check`` may refuse their files before any is parsed."""
        is_open = self.files is not None and not self.changed()
        if self.files is not None and is_open:
            files = self.files
        elif self.embedded:
            files = ModelFiles(self.embedded[0], None, self.embedded[1])
        else:
            self.path = self.path and found_again(self.path, self.source)
            files = locate(self.path) if self.path else locate(self.source, self.variant)
        locations = {MAIN: files.main, **self.other_graphs}
        graphs = {name: files.with_main(location) for name, location in locations.items()}
        check(list(graphs.values()))
        models = {name: open_model(own) for name, own in graphs.items()}
        must_match = self.fingerprint and not (is_open or self.embedded)
        if must_match and files.fingerprint() != self.fingerprint:
            if self.path and cache_key(self.path, self.source):
                raise not_as_fitted(self.path, "Other versions of the libraries made the one here.")
            raise ModelError(
                f"The model {files} is not the one that this estimator was fitted with.",
                "restore the old files"
                + InPython(", point to them with set_params(model=...), or fit again")
                + ".",
            )
        self.files, self.path = files, self.path or files.path
        return models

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
            "other_graphs": dict(self.other_graphs),
            "readings": self.readings,
        }

    def _contents(self, always: bool) -> tuple[str, dict[str, bytes]] | None:
        bundle = self if self.fingerprint else replace(self, files=None)
        try:
            if bundle.files is None or bundle.changed():
                bundle.open()
        except ModelError:
            if always or (self.files is not None and self.fingerprint):
                raise
            return None  # there is no model yet, or not on this machine: the path goes along
        assert bundle.files is not None
        self.path = self.path or bundle.path
        small = bundle.files.size <= _AUTO_EMBED_BYTES
        return (bundle.files.main, bundle.files.contents()) if always or small else None

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Bundle":
        source = plain["source"]
        if plain["form"] != "path":
            files = plain["embedded"][1]
            source = as_proto(files) if plain["form"] == "proto" else files[""]
        return cls(source, **{k: v for k, v in plain.items() if k not in ("source", "form")})
