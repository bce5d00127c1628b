"""A fitted transformer as lazy engines get it: pickled once, and loaded once in each process."""

import functools
import hashlib
import pickle
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from onnxtransform._core.errors import MemoryLimitError, OnnxTransformError, renumber
from onnxtransform._core.notices import Notices
from onnxtransform._execution.ort.session_options import thread_counts
from onnxtransform._platform.fork import PerProcess
from onnxtransform._platform.resources import share_of_memory
from onnxtransform._tables import Worker

_MOST_KEPT = 4


class _Kept:
    """The estimators that a worker process used last.

    Those without a ``memory_limit`` of their own divide the process's share among them. Its tasks
    take turns with each, so their number does not count.
    """

    def __init__(self) -> None:
        self._estimators: OrderedDict[str, Any] = OrderedDict()
        self._sharing: set[str] = set()
        self._share = 0
        self._lock = threading.Lock()

    def get(self, token: str, pickled: bytes, worker: Worker | None) -> Any:
        with self._lock:
            if token not in self._estimators:
                self._add(token, pickle.loads(pickled), worker)
            self._estimators.move_to_end(token)
            return self._estimators[token]

    def _add(self, token: str, estimator: Any, worker: Worker | None) -> None:
        if len(self._estimators) == _MOST_KEPT:
            self._sharing.discard(self._estimators.popitem(last=False)[0])
        self._estimators[token] = estimator
        if worker and estimator.threads is None and not thread_counts(estimator.session_options):
            estimator.threads = worker.threads
        # Where streaming is ruled out, a limit could only turn into an error.
        may_stream = estimator.backend != "ort" and not estimator.providers
        if worker and estimator.memory_limit is None and may_stream:
            if not self._sharing:  # later, the free memory would lack what the others have taken
                self._share = share_of_memory(worker.threads, worker.memory_bytes)
            self._sharing.add(token)
        self._divide()

    def _divide(self) -> None:
        for estimator in map(self._estimators.__getitem__, self._sharing):
            if estimator.memory_limit != (limit := self._share // len(self._sharing)):
                estimator.memory_limit = limit
                estimator._live.value = None  # which frees the model, once no task runs it

    def make_room(self, token: str, too_small: int) -> bool:
        """Drop the others for an estimator whose part was too small, and tell if that may help."""
        with self._lock:
            if token not in self._estimators:  # another task has dropped it in the same way
                return True
            if token not in self._sharing or too_small == self._share:
                return False
            for other in self._sharing - {token}:
                del self._estimators[other]
            self._sharing = {token}
            self._divide()
            return True


_kept: PerProcess[_Kept] = PerProcess()


class Shipment:
    """A ``ChunkScorer``. Until it is pickled, it scores with the estimator that it was given."""

    def __init__(self, estimator: Any, pickled: bytes = b"", token: str | None = None) -> None:
        self._estimator, self._pickled = estimator, pickled
        self.shows_progress = estimator is not None and bool(estimator.verbose)
        self.model_bytes = estimator._bundle.files.size if estimator is not None else 0
        if token:
            self.token = token

    @functools.cached_property
    def token(self) -> str:
        """The model counts by its fingerprint, so it need not be read into memory for this."""
        estimator, bundle = self._estimator, self._estimator._bundle
        bundle.pin()
        given = estimator._task.for_pickles(estimator._parameters(), bundle.fingerprint)
        parameters = {
            **dict(sorted(given.items())),
            "model": (bundle.path, bundle.fingerprint),
        }
        identity = (
            type(estimator),
            parameters,
            estimator._task.to_plain(),
            estimator._schema.to_plain(),
        )
        return hashlib.sha256(pickle.dumps(identity)).hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        token = self.token  # first, since that pins the model
        return Shipment, (None, self._pickled or pickle.dumps(self._estimator), token)

    def __dask_tokenize__(self) -> str:
        return self.token

    def _score(self, chunk: Any, worker: Worker | None, notices: Notices) -> Any:
        if self._estimator is not None:
            return self._estimator._transform(chunk, notices)
        kept = _kept.get(_Kept)
        while True:
            estimator = kept.get(self.token, self._pickled, worker)
            limit = estimator.memory_limit
            try:
                return estimator._transform(chunk, notices)
            except MemoryLimitError:
                if not kept.make_room(self.token, limit):
                    raise

    def __call__(
        self, chunks: Iterable[Any], worker: Worker | None = None, total: int | None = None
    ) -> Iterator[Any]:
        done = 0
        with Notices(self.shows_progress and worker is None, total) as notices:
            for chunk in chunks:
                try:
                    result = self._score(chunk, worker, notices)
                except OnnxTransformError as error:
                    renumber(error, done, worker.part if worker else "")
                    raise
                done += len(chunk)
                del chunk  # or it would stay while the next one is read
                yield result
