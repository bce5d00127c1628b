"""Turn the outputs of an exported multi-label classifier into what its source gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._estimators.labeller import Outputs, unscored_rows
from onnxtransform._estimators.scores import as_floats
from onnxtransform._model.metadata import Metadata


def has_several_labels(recorded: Metadata, label_width: int) -> bool:
    return bool(recorded.classes) and label_width > 1


def classes_of(recorded: Metadata) -> Any:
    """An array for each target, or the positions of the columns of an indicator matrix."""
    assert recorded.classes
    if not isinstance(recorded.classes[0], list):
        return np.array(recorded.classes)
    return [np.array(own, object if isinstance(own[0], str) else None) for own in recorded.classes]


@dataclass(slots=True)
class SeveralLabeller:
    """It has the methods of ``Labeller`` that give predictions."""

    recorded: Metadata

    def labels(self, outputs: Outputs, propagates: bool) -> Array:
        labels, unscored = outputs["label"], unscored_rows(outputs, propagates)
        return np.where(unscored[:, None], np.array(None), labels) if unscored.any() else labels

    def probabilities(self, outputs: Outputs) -> Any:
        scores = self.margins(outputs)
        if self.recorded.probabilities != "exclusive":
            return scores
        return np.hsplit(scores, np.cumsum([len(each) for each in classes_of(self.recorded)[:-1]]))

    def margins(self, outputs: Outputs) -> Array:
        return as_floats(outputs["proba"]).astype(FLOAT64, copy=False)
