"""Copy the steps that stay, so that training the source again does not change them."""

import copy
from typing import Any

from onnxtransform._export.parts import parts_of
from onnxtransform._export.tracing.steps import is_custom


class Copies:
    """Each step is copied once, however many methods go through it."""

    def __init__(self, source: Any) -> None:
        """The user's own steps are copied before they are run, since they may remember rows."""
        self._memo: dict[int, Any] = {}
        self._originals: list[Any] = []
        """These are kept alive, so that no other object gets the id of one."""
        for part in filter(is_custom, parts_of(source)):
            self.of(part)

    def of(self, estimator: Any) -> Any:
        if id(estimator) not in self._memo:
            memo = dict(self._memo)  # a failure leaves half-made copies in it
            try:
                memo[id(estimator)] = copy.deepcopy(estimator, memo)
                self._memo = memo
            except Exception:  # it holds something like a lock, a connection or a pointer
                self._memo[id(estimator)] = copy.copy(estimator)
            self._originals += [estimator, memo]
        return self._memo[id(estimator)]
