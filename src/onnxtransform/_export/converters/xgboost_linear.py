"""XGBoost's gblinear, whose margins are a product in float32 that skips the missing values."""

import math
import sys
from dataclasses import dataclass

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._export.converters.products import model_product
from onnxtransform._export.features import Feature
from onnxtransform._export.operations import Cast, Replace, Span
from onnxtransform._export.sparse_rows import sparse_tensors
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.sums import Reading
from onnxtransform._model.boosters.saved import numbers
from onnxtransform._model.boosters.xgboost import XGBoostModel
from onnxtransform._model.trees.writer import TreeWriter


@dataclass(frozen=True)
class LinearBooster(XGBoostModel):
    step: PipelineStep
    features: list[Feature]
    """As XGBoost reads them, with NaN for a missing value."""

    def margins(self, writer: TreeWriter) -> str:
        """The weights have a row for each feature, and last one of intercepts."""
        step, count = self.step, (self.width + 1) * self.targets
        saved = numbers("weights", self.saved.get("weights"), count).astype(FLOAT32)
        weights = saved.reshape(-1, self.targets).astype(FLOAT64)
        counts, fill = sparse_tensors(step.add.graph), Replace(Span.of(math.nan), 0)
        features = [
            each if _has_no_nan(each, counts) else each.then(fill) for each in self.features
        ]
        sums = model_product(step, features, weights[:-1], FLOAT64, self._reading)
        step.export.in_float32 = True
        return step.add("Add", sums, step.add.constant(self._intercepts(), FLOAT64))

    def _intercepts(self) -> Array:
        """Some releases add the first target's base score to each, so a blank row is asked."""
        blank = sys.modules["xgboost"].DMatrix(np.full((1, self.width), np.nan))
        booster = self.step.estimator.get_booster()
        return np.ravel(booster.predict(blank, output_margin=True, validate_features=False))

    @property
    def _reading(self) -> Reading:
        missing = self.step.estimator.missing
        return "zero-filled" if not missing or math.isnan(missing) else "changed"


def _has_no_nan(feature: Feature, counts: set[str]) -> bool:
    """A vectorizer's result stays sparse only if nothing is filled into it."""
    is_plain = all(isinstance(each, Cast) for each in feature.operations)
    return is_plain and (feature.one_hot or feature.field.tensor in counts)
