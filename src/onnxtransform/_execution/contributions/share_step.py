"""What the steps that add a share to the contributions have in common."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._execution.scheduler.step import Loaded
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.trees.features import Features
from onnxtransform._graph.node import Node
from onnxtransform._graph.shares import Share


@dataclass(frozen=True, eq=False, kw_only=True)
class ShareStep(NativeStep[Loaded]):
    """Its inputs are those of its features, its guards, any earlier shares, and any choice."""

    dtype = FLOAT64

    node: Node
    share: Share
    features: Features | None

    @property
    def _feature_inputs(self) -> tuple[str, ...]:
        assert self.features
        return self.features.inputs

    @functools.cached_property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        share = self.share
        last = share.earlier, share.choice and share.choice.tensor
        return (*self._feature_inputs, *share.guards, *filter(None, last))

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.node.outputs

    @property
    def feed_forms(self) -> dict[str, FeedForm]:
        return self.features.feed_forms if self.features else {}

    @functools.cached_property
    def _sorted_labels(self) -> tuple[Array, Array]:
        labels = self.share.choice and self.share.choice.labels
        assert labels
        values = np.array(labels, object if isinstance(labels[0], str) else None)
        return np.sort(values), np.argsort(values)

    def chosen(self, inputs: list[Any]) -> Any:
        """Give the position of each row's score, or 0 if there is only one."""
        if (choice := self.share.choice) is None:
            return 0
        given = inputs[-1].reshape(len(inputs[-1]), -1)
        if choice.labels is None:
            return given.argmax(axis=1)
        labels, positions = self._sorted_labels
        places = np.minimum(labels.searchsorted(given[:, 0]), len(labels) - 1)
        if (labels[places] != given[:, 0]).any():
            raise ValueError("the model's label is none of its classes")
        return positions[places]

    def finished(self, values: Array, chosen: Any, inputs: list[Any]) -> Array:
        """Add the bias and the earlier shares to this step's own values."""
        share = self.share
        values[:, -1] += share.bias[chosen]
        if share.earlier:
            values += inputs[-2 if share.choice else -1]
        return values
