"""Turn a fitted classifier's outputs into classes, probabilities and margins."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._core.errors import ExecutionError, listing, short
from onnxtransform._core.message import Message, fix, row_named
from onnxtransform._core.notices import warn
from onnxtransform._core.types import Array
from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import Prepared
from onnxtransform._estimators.classifier_outputs import recorded_metadata
from onnxtransform._estimators.scores import (
    as_floats,
    first_disagreement,
    first_improbable,
    per_class,
)
from onnxtransform._graph.labels import LabelRule, label_rule
from onnxtransform._model.metadata import Metadata

Outputs = dict[str, Array]
"""A matrix for each role in use, which is "label", "proba" or "logits"."""


@dataclass(slots=True)
class Labeller:
    """What ``fit`` learnt about a classifier's outputs. A code is a position in ``classes``."""

    prepared: Prepared
    requests: Mapping[str, Output]
    score_kind: str | None
    multi_label: bool
    label_is_named: bool
    classes: Array
    own_classes: list[Any]
    """The classes as the model has them, in its order."""
    order: Array
    """The position of each of ``classes`` among ``own_classes``."""

    def labels(self, outputs: Outputs, propagates: bool) -> Array:
        codes = self.codes(outputs)
        codes[unscored_rows(outputs, propagates)] = -1
        labels: Array = self.classes[codes]
        return np.where(codes < 0, None, labels) if (codes < 0).any() else labels  # type: ignore[call-overload]

    def probabilities(self, outputs: Outputs) -> Array:
        scores = self._scores(outputs)
        if "label" in outputs and not self._trusts_labels():
            self.codes(outputs)  # which checks that the labels agree with the scores
        return scores

    def margins(self, outputs: Outputs) -> Array:
        codes, margins = self.codes(outputs), self._scores(outputs)
        if len(self.classes) > 2:
            return margins
        if self._recorded().probabilities == "margins":
            return margins[:, 1]  # the source may use any threshold, so the label gives no sign
        if self.rule().least_wins:
            return np.subtract(margins[:, 1], margins[:, 0])
        # Converters differ in which of two columns has the sign of the second class.
        return np.abs(margins[:, 1]) * np.where(codes == 1, 1.0, -1.0)

    def codes(self, outputs: Outputs) -> Array:
        """Give each row's code. For a row without scores, it is arbitrary or -1."""
        if "label" not in outputs:
            return self._scores(outputs).argmax(axis=1)  # type: ignore[no-any-return]
        codes, kind = self._label_codes(outputs), self.score_kind
        # Of two margins, converters do not agree on which has the sign of the second class.
        if kind and not self._trusts_labels() and (kind != "margins" or len(self.classes) > 2):
            self._check_agreement(codes, outputs[self._score_role()])
        return codes

    def rule(self) -> LabelRule:
        """Tell how the graph derives its label from its scores."""
        prepared = self.prepared
        if LabelRule not in prepared.shared:
            tensors = [prepared.graph.outputs[result.index] for result in prepared.results]
            plain = not tensors[1:] or self._recorded().probabilities == "margins"
            prepared.shared[LabelRule] = (
                LabelRule() if plain else label_rule(prepared.graph, *tensors)
            )
        return prepared.shared[LabelRule]  # type: ignore[no-any-return]

    def label_values(self) -> list[Any]:
        """List the value that the label output holds for each of ``own_classes``."""
        label = self.requests.get("label")
        by_position = label and label.tensor == self._recorded().class_positions
        return list(range(len(self.own_classes))) if by_position else self.own_classes

    def _recorded(self) -> Metadata:
        return recorded_metadata(self.prepared, self.requests)

    def _score_role(self) -> str:
        return "logits" if self.score_kind == "logits" else "proba"

    def _trusts_labels(self) -> bool:
        """``to_onnx`` checked its labels against the source, which may use any threshold."""
        return self.label_is_named or self._recorded().classes is not None

    def _scores(self, outputs: Outputs) -> Array:
        """Give a column for each class: probabilities, or margins if the model has only those."""
        kind, scores = self.score_kind, as_floats(outputs[self._score_role()])
        unchecked = kind == "proba" and not self._recorded().probabilities
        if unchecked and (row := first_improbable(scores, self.multi_label)) is not None:
            tensor, found = self.requests["proba"].tensor, scores[row].astype(float)
            raise ExecutionError(
                f"Output {tensor!r} is {short(found.round(3).tolist())} for "
                + row_named(row)
                + ", which are not the probabilities of one class each.",
                "pass " + fix(logits=tensor) + " if they are logits. For a model that may give a "
                "row several classes, use OnnxTransformer.",
            )
        if kind == "margins" and self.rule().least_wins:
            scores = -scores
        if len(self.classes) == 1 == scores.shape[1]:  # trained on one class, which has that score
            return scores.astype(np.float64)
        return self._in_order(per_class(scores, str(kind), self.multi_label))

    def _in_order(self, scores: Array) -> Array:
        """Put the model's columns in the order of ``classes``."""
        unchanged = list(self.order) == list(range(scores.shape[1]))
        return scores if unchanged else scores.T[self.order].T

    def _check_agreement(self, codes: Array, raw: Array) -> None:
        if (rule := self.rule()).by_vote:
            return
        scores = -as_floats(raw) if rule.least_wins else as_floats(raw)
        if scores.shape[1] == 1:
            scores = per_class(scores, str(self.score_kind), False)
        scores = self._in_order(scores)
        if (row := first_disagreement(codes, scores)) is None:
            return
        label, scored = (output.tensor for output in self.requests.values())
        own, best = self.classes[[codes[row], scores[row].argmax()]].tolist()
        problem = _label_for(row) + f" is {own!r}, but {best!r} has the best score."
        labels_only, scores_only = fix(label=label), fix(**{self._score_role(): scored})
        hint = "pass " + labels_only + " to trust its labels, or only " + scores_only
        hint += " for its scores."
        if not rule.by_threshold:
            raise ExecutionError(problem, hint)
        warn(problem + " The label is used, as the model compares with a threshold.\nHint: " + hint)

    def _label_codes(self, outputs: Outputs) -> Array:
        """Give the code of each row's label, or -1 for a null."""
        labels, own = outputs["label"][:, 0], self.label_values()
        codes = np.full(len(labels), -1, np.min_scalar_type(-len(own) - 1))
        for code, place in enumerate(self.order):
            # Assigning through a mask would mispredict a branch for most rows.
            np.maximum(codes, (labels == own[place]) * codes.dtype.type(code + 1) - 1, out=codes)
        for row in np.flatnonzero(codes < 0).tolist():
            if labels[row] is not None:
                raise ExecutionError(
                    _label_for(row)
                    + f" is {short(labels[row])}, which is not among its classes: {listing(own)}.",
                    "pass " + fix(classes=[...]) + " in the model's order, or name the output "
                    "with label=.",
                )
        return codes


def unscored_rows(outputs: Outputs, propagates: bool) -> Array:
    """Mark the rows whose scores are NaN, for which a model gives a label all the same."""
    scores = next((values for role, values in outputs.items() if role != "label"), None)
    if scores is None or not (nans := np.isnan(as_floats(scores))).any():
        return np.zeros(len(next(iter(outputs.values()))), bool)
    unscored = np.asarray(nans.any(axis=1))
    if not propagates:
        raise ExecutionError(
            "The model's scores for "
            + row_named(int(unscored.argmax()))
            + " are NaN, so it has no class.",
            "fill that row's missing values, or pass " + fix(handle_missing="propagate") + ".",
        )
    return unscored


def _label_for(row: int) -> Message:
    return "The model's label for " + row_named(row)
