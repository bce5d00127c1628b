"""CatEncoder, and the encoders of strings that no graph can equal."""

from typing import Any, NoReturn

from onnxtransform._export.features import Feature
from onnxtransform._export.step import Declined, PipelineStep


def encode_categories(step: PipelineStep) -> list[Feature]:
    """It sets the results of two of scikit-learn's encoders side by side."""
    data = step.data.then(_as_matrix)
    return [
        feature
        for name in ("one_hot_encoder", "target_encoder")
        for feature in step.inner(name, getattr(step.estimator, f"{name}_"), data=data).transform()
    ]


def _as_matrix(column: Any) -> Any:
    return column.to_numpy().reshape(-1, 1)


def decline(reason: str, step: PipelineStep) -> NoReturn:
    raise Declined(reason, "train with StringEncoder in its place")
