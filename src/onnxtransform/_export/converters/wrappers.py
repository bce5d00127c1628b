"""Estimators that differ from the one model that they hold only in how they trained it."""

import numpy as np

from onnxtransform._export.step import PipelineStep, Result, is_sparse


def on_selected_columns(step: PipelineStep) -> Result:
    """RFE predicts with a model of the columns that it kept."""
    model, data = step.estimator, step.data.then(step.estimator.transform)
    kept = step.inner("", model, transforms=True).transform()
    return step.export.append(step.inner("estimator", model.estimator_, inputs=kept, data=data))


def self_trained(step: PipelineStep) -> Result:
    data = step.data.then(lambda X: X if is_sparse(X) else np.asarray(X))
    return step.export.append(step.inner("estimator", step.estimator.estimator_, data=data))
