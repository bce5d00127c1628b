"""Files on the Hugging Face Hub, through huggingface_hub and its cache."""

import contextlib
import functools
import logging
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from onnxtransform._core.errors import ModelError
from onnxtransform._core.extras import import_extra

SCHEME = "hf://"
_ADDRESS = re.compile(
    r"(?:models/)?(?P<repo>(?:datasets/|spaces/)?[^/@]+(?:/[^/@]+)?)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<file>.+))?"
)


def is_on_hub(source: object) -> bool:
    return isinstance(source, str) and source.startswith(SCHEME)


class HubFile(NamedTuple):
    repo: str
    revision: str | None
    name: str

    @classmethod
    def parse(cls, address: str, default_name: str | None = None) -> "HubFile":
        found = _ADDRESS.fullmatch(address.removeprefix(SCHEME).rstrip("/"))
        name = found and (found["file"] or default_name)
        if not found or not name or posixpath.normpath(name) != name or name.startswith(".."):
            raise ModelError(
                f"{address!r} does not name a file on the Hugging Face Hub.",
                "write 'hf://owner/repo/path/model.onnx', or "
                "'hf://owner/repo@revision/model.onnx'.",
            )
        return cls(
            found["repo"],
            found["revision"] and unquote(found["revision"]),
            name,
        )

    @staticmethod
    def is_repository(address: str) -> bool:
        found = _ADDRESS.fullmatch(address.removeprefix(SCHEME).rstrip("/"))
        return bool(found and not found["file"] and not found["repo"].endswith(".onnx"))

    def listed(self) -> list[str]:
        """List the names of all files in its repository."""
        with self._hub() as hub:
            with contextlib.suppress(Exception):  # only newer versions keep the list offline
                return [each.path for each in hub.get_cached_repo_tree(**self._repository())]
            return list(hub.list_repo_files(**self._repository()))

    def fetch_neighbour(self, location: str, *, must_exist: bool) -> None:
        """Download the file at this path from the folder of this one."""
        if must_exist:
            self.neighbour(location).download()
        else:
            self.download_any([self.neighbour(location).name])

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"{SCHEME}{self.repo}{revision}/{self.name}"

    def _repository(self) -> dict[str, Any]:
        """Give the repository as the arguments of huggingface_hub's functions."""
        kind, _, rest = self.repo.partition("/")
        if kind in ("datasets", "spaces"):
            return {"repo_id": rest, "repo_type": kind[:-1], "revision": self.revision}
        return {"repo_id": self.repo, "revision": self.revision}

    def download(self) -> tuple[Path, "HubFile"]:
        """Fetch the file. Give its path in the cache, and its address at the fetched commit."""
        with self._hub() as hub:
            path = Path(hub.hf_hub_download(filename=self.name, **self._repository()))
        # The cache keeps a file at snapshots/<commit>/<name>.
        return path, self._replace(revision=path.parents[self.name.count("/")].name)

    def neighbour(self, name: str) -> "HubFile":
        return self._replace(name=posixpath.join(posixpath.dirname(self.name), name))

    def download_any(self, names: list[str]) -> Path:
        """Fetch those of the repository's files that exist, and return its root in the cache."""
        with self._hub() as hub, _none_may_exist():
            return Path(
                hub.snapshot_download(
                    **self._repository(), allow_patterns=names, tqdm_class=_no_bar()
                )
            )

    @contextlib.contextmanager
    def _hub(self) -> Iterator[Any]:
        hub = import_extra("huggingface_hub", "hub")
        try:
            yield hub
        except Exception as error:  # those of the library and of its HTTP client share no base
            cause = " ".join(str(error.__cause__ or error).split())
            raise ModelError(
                f"{str(self)!r} cannot be fetched: {cause}",
                "check the repository, revision and file name, and the connection. A private or "
                "gated repository needs 'hf auth login'.",
            ) from error


def names_beside(file: str) -> list[str]:
    """List the folder of a path or a hub address. On the hub, no file need be fetched yet."""
    if not is_on_hub(file):
        return os.listdir(Path(file).parent)
    remote = HubFile.parse(file)
    paths = map(posixpath.split, remote.listed())
    return [name for folder, name in paths if folder == posixpath.dirname(remote.name)]


@contextlib.contextmanager
def _none_may_exist() -> Iterator[None]:
    """huggingface_hub warns if a repository has none of the files that it is asked for."""

    def is_news(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("No files matched")

    (logger := logging.getLogger("huggingface_hub._snapshot_download")).addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)


@functools.cache
def _no_bar() -> type:
    from tqdm import tqdm

    class NoBar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": True})

    return NoBar
