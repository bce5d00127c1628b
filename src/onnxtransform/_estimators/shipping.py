"""A fitted transformer as lazy engines get it: pickled once, and loaded once in each process."""

import functools
import hashlib
import pickle
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from onnxtransform._core.errors import OnnxTransformError, renumber
from onnxtransform._core.notices import Notices
from onnxtransform._ort.session_options import thread_counts
from onnxtransform._platform.fork import PerProcess
from onnxtransform._platform.resources import share_of_memory
from onnxtransform._tables import Worker

_MOST_LOADED = 4
_loaded: PerProcess[tuple[OrderedDict[str, Any], threading.Lock]] = PerProcess()


class Shipment:
    """A ``Scorer``. Until it is pickled, it scores with the estimator that it was given."""

    def __init__(self, estimator: Any, pickled: bytes = b"", token: str | None = None) -> None:
        self._estimator, self._pickled = estimator, pickled
        self.shows_progress = estimator is not None and bool(estimator.verbose)
        self.model_bytes = estimator._origin.files.size if estimator is not None else 0
        if token:
            self.token = token

    @functools.cached_property
    def token(self) -> str:
        """The model counts by its fingerprint, so it need not be read into memory for this."""
        estimator, origin = self._estimator, self._estimator._origin
        origin.pin()
        parameters = {**estimator.get_params(), "model": (origin.path, origin.fingerprint)}
        identity = type(estimator), parameters, estimator._schema.to_plain()
        return hashlib.sha256(pickle.dumps(identity)).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        token = self.token  # first, since that pins the model
        return Shipment, (None, self._pickled or pickle.dumps(self._estimator), token)

    def __dask_tokenize__(self) -> str:
        return self.token

    def _here(self, worker: Worker | None) -> Any:
        if self._estimator is not None:
            return self._estimator
        loaded, lock = _loaded.get(lambda: (OrderedDict(), threading.Lock()))
        with lock:
            if self.token not in loaded:
                loaded[self.token] = _within_share(pickle.loads(self._pickled), worker)
            loaded.move_to_end(self.token)
            while len(loaded) > _MOST_LOADED:
                loaded.popitem(last=False)
            return loaded[self.token]

    def __call__(
        self, chunks: Iterable[Any], worker: Worker | None = None, total: int | None = None
    ) -> Iterator[Any]:
        estimator, done = self._here(worker), 0
        with Notices(self.shows_progress and worker is None, total) as notices:
            for chunk in chunks:
                try:
                    result = estimator._transform(chunk, notices)
                except OnnxTransformError as error:
                    renumber(error, done, worker.part if worker else "")
                    raise
                done += len(chunk)
                del chunk  # or it would stay while the next one is read
                yield result


def _within_share(estimator: Any, worker: Worker | None) -> Any:
    """A process's tasks take turns with one estimator, so that one gets the whole share."""
    if worker is None:
        return estimator
    if estimator.threads is None and not thread_counts(estimator.session_options):
        estimator.threads = worker.threads
    # Where streaming is ruled out, a limit could only turn into an error.
    may_stream = estimator.backend != "ort" and not estimator.providers
    if estimator.memory_limit is None and may_stream:
        estimator.memory_limit = share_of_memory(worker.threads, worker.memory_bytes)
    return estimator
