"""What each method makes of a row program's outputs, natively. None leaves that to Python."""

from typing import TYPE_CHECKING

import numpy as np

from onnxtransform._core.types import FLOAT64
from onnxtransform._engine.row_fields import ARRAY_TYPES
from onnxtransform._engine.row_program import result_types
from onnxtransform._estimators.classifier_outputs import recorded_metadata
from onnxtransform._native import RowEnding
from onnxtransform._scorer.scorer import Scorer

if TYPE_CHECKING:
    from onnxtransform._estimators.classifier import OnnxClassifier


def as_columns(scorer: Scorer) -> RowEnding | None:
    types = result_types(scorer._schema)
    if not types or any(each.dtype not in ARRAY_TYPES for each in types):
        return None
    return RowEnding.joining(np.result_type(*(each.dtype for each in types)), as_vector=False)


def as_predictions(scorer: Scorer) -> RowEnding:
    return RowEnding.joining(FLOAT64, as_vector=True)


def as_classes(classifier: "OnnxClassifier", method: str, *state: object) -> RowEnding | None:
    """Follow the classifier's ``Labeller``. ``state`` is what of that a user can change."""
    if classifier._several_:
        return None
    labeller = classifier._labeller()
    kind, count, roles = labeller.score_kind, len(labeller.classes), [*labeller.requests]
    if kind not in ("proba", "margins") or labeller.multi_label or "proba" not in roles:
        return None
    rule, recorded = labeller.rule(), recorded_metadata(labeller.prepared, labeller.requests)
    if rule.least_wins or not 1 < count == len(labeller.order):
        return None
    if method == "predict":
        gives = "codes"
    elif (method == "predict_proba") != (kind == "proba"):
        return None
    elif kind == "proba" or count > 2:
        gives = "scores"
    else:
        gives = "second" if recorded.probabilities == "margins" else "signed"
    values, order = labeller.label_values(), labeller.order.tolist()
    is_checked = "label" in roles and not labeller._trusts_labels() and not rule.by_vote
    return RowEnding.classifying(
        gives,
        label=roles.index("label") if "label" in roles else None,
        scores=roles.index("proba"),
        codes={values[place]: code for code, place in enumerate(order)},
        order=order,
        are_probabilities=kind == "proba",
        checks_sums=kind == "proba" and not recorded.probabilities,
        checks_label=is_checked and (kind == "proba" or count > 2),
    )
