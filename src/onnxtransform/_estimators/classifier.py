"""OnnxClassifier: a trained model's labels, probabilities or logits as predictions."""

import contextlib
import os
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from onnxtransform._core.errors import (
    ExecutionError,
    ModelError,
    SchemaError,
    listing,
    short,
)
from onnxtransform._core.message import row_named
from onnxtransform._core.notices import Notices, warn
from onnxtransform._core.public import public
from onnxtransform._core.types import Array
from onnxtransform._engine.prepared import Prepared
from onnxtransform._estimators.classes import classes_for, name_classes, read_classes
from onnxtransform._estimators.predictor import (
    OnnxPredictor,
    OptionalTarget,
    holds_labels,
    holds_scores,
    sole_output,
)
from onnxtransform._estimators.scores import (
    as_floats,
    first_disagreement,
    first_improbable,
    per_class,
)
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.classifiers import class_labels, gives_margins, score_kind
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.labels import LabelRule, classes_by_sign, label_rule
from onnxtransform._model.metadata import Metadata, read_metadata
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.hub import is_on_hub
from onnxtransform._tasks.classify import Classify, Labelled, is_multi_label
from onnxtransform._tasks.registry import task_by_name

_NAME_THEM = "name them with label=..., and proba=... or logits=...."


def _scores_are(*kinds: str | None) -> Any:
    return available_if(lambda self: self._expected_score_kind() in kinds)


def _recorded_outputs(graph: Graph) -> dict[str, str] | None:
    """A label's position is quicker to read than its text."""
    recorded = read_metadata(graph.model.proto)
    if not recorded or (label := recorded.class_positions or "") not in graph.producers:
        return None
    return {"label": label, "proba": graph.outputs[-1]}


@public
class OnnxClassifier(OptionalTarget, ClassifierMixin, OnnxPredictor):  # type: ignore[misc]
    """A trained ONNX model as a scikit-learn classifier.

    Parameters
    ----------
    model : path, bytes or onnx.ModelProto
    label : str or Output, optional
        The tensor with each row's class. Without one, the best score decides.
    proba, logits : str or Output, optional
        The tensor with a score per class, or with one score for the second of two classes. Give at
        most one. If none of the three is named, the model's outputs are used where that is clear.
    classes : list or dict, optional
        The classes' names, in the order of the scores, or by their positions. By default the
        model's own, or 0, 1, ...

    All other parameters, and the other fitted attributes, are those of :class:`OnnxTransformer`.

    Attributes
    ----------
    classes_ : ndarray
        In the order of ``predict_proba``, which is sorted unless ``to_onnx`` recorded another.
        If ``y`` held codes, these are codes too.
    """

    label: Any
    proba: Any
    logits: Any
    classes: Any
    _score_kind_: str | None
    _multi_label_ = False

    def __init__(
        self,
        model: Any,
        *,
        label: Any = None,
        proba: Any = None,
        logits: Any = None,
        classes: Any = None,
        inputs: Any = None,
        handle_missing: str = "error",
        batch_size: int | str = "auto",
        mix_rows: bool = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        stream_options: dict[str, Any] | None = None,
        threads: int | None = None,
        providers: Any = None,
        fallback_to_cpu: bool = False,
        session_options: dict[str, Any] | None = None,
        embed_model: bool | str = "auto",
        verbose: bool = False,
        cache: str | os.PathLike[str] | None = None,
        cache_limit: int | str = "10GiB",
    ) -> None:
        self._store(locals())

    def __getattr__(self, name: str) -> Any:
        # A model from to_onnx knows its classes, and so needs no fit for scikit-learn's scorers.
        if name == "classes_" and not self.__sklearn_is_fitted__() and not is_on_hub(self.model):
            with contextlib.suppress(ModelError):
                proto = self._current_bundle().unfitted(self.model).open()[MAIN].proto
                if own := (read_metadata(proto) or Metadata()).classes:
                    names = name_classes(own, self.classes)
                    return classes_for(names, None, keep_order=names == own)[0]
        return super().__getattr__(name)

    def _expected_score_kind(self) -> str | None:
        """Ensembles choose a method before they fit, so until then the graph has to tell."""
        if "_score_kind_" in vars(self):
            return self._score_kind_
        if self.proba is None and self.logits is None and not is_on_hub(self.model):
            with contextlib.suppress(ModelError, SchemaError):
                graph = Graph.of(self._current_bundle().unfitted(self.model).open()[MAIN])
                if kind := (read_metadata(graph.model.proto) or Metadata()).probabilities:
                    return "margins" if kind == "margins" else "proba"
                if gives_margins(graph) or self._are_margins(graph, self._outputs(graph)):
                    return "margins"
        return "proba"

    @staticmethod
    def _are_margins(graph: Graph, outputs: dict[str, Any]) -> bool:
        """Whether the way in which the label follows from the scores shows that."""
        label, scores = (
            str(getattr(each, "tensor", each)) for each in map(outputs.get, ("label", "proba"))
        )
        if label not in graph.producers or scores not in graph.producers:
            return False
        return label_rule(graph, label, scores).least_wins or bool(
            classes_by_sign(graph, label, scores)
        )

    def _label_rule(self) -> LabelRule:
        prepared = self._engine().prepared
        if LabelRule not in prepared.shared:
            tensors = [prepared.graph.outputs[result.index] for result in prepared.results]
            plain = not tensors[1:] or self._recorded().probabilities == "margins"
            prepared.shared[LabelRule] = (
                LabelRule() if plain else label_rule(prepared.graph, *tensors)
            )
        return prepared.shared[LabelRule]  # type: ignore[no-any-return]

    def _outputs(self, graph: Graph) -> dict[str, Any]:
        if self.proba is not None and self.logits is not None:
            raise SchemaError("Both proba and logits are given.", "keep one of the two.")
        given = {role: getattr(self, role) for role in ("label", "proba", "logits")}
        outputs = {role: tensor for role, tensor in given.items() if tensor is not None}
        if outputs.keys() - {"label"}:
            return outputs
        if not outputs and (recorded := _recorded_outputs(graph)):
            return recorded
        label = self.label or sole_output(graph, holds_labels, "its label", _NAME_THEM)
        try:
            scores = sole_output(graph, holds_scores, "its scores", _NAME_THEM)
        except SchemaError:
            if not outputs:
                raise
            scores = None
        if scores is None or scores == label:
            if label is None:
                raise SchemaError("The model has no output of labels or scores.", _NAME_THEM)
            return {"label": label}
        # Beside a label, skl2onnx also calls margins 'probabilities'. fit tells them apart.
        kind = score_kind(graph, scores)
        if label and (kind != "logits" or "prob" in scores.lower()):
            kind = "proba"
        if kind is None:
            raise SchemaError(
                f"Output {scores!r} may hold probabilities or logits.",
                f"pass proba={scores!r} or logits={scores!r}.",
            )
        return {**({"label": label} if label else {}), kind: scores}

    def _configured_outputs(self, graph: Graph, task: Classify) -> dict[str, Any] | None:
        if any(each is not None for each in (self.label, self.proba, self.logits)):
            return None
        if not task.apply and len(task.labels) > 1:
            raise SchemaError("The model's problem_type is regression.", "use OnnxRegressor.")
        return {"logits": task.logits(graph)[0]}

    def _names_given(self) -> Any:
        """By the user, or else by the configuration of a model by name."""
        labels = task.labels if isinstance(task := task_by_name(self._bundle), Labelled) else ()
        return labels if self.classes is None and len(labels) > 1 else self.classes

    def _settle(self, X: Any, y: Array | None) -> None:
        widths = self._widths()
        if widths.get("label", 1) != 1:
            raise SchemaError(
                f"The model gives {widths['label']} labels for a row.",
                "use OnnxTransformer for a model with several targets.",
            )
        kind = self._score_kind_ = next(iter(widths.keys() - {"label"}), None)
        sample = self._matrices(X, Notices())
        beside_label = kind == "proba" and self.proba is None and "label" in widths
        graph = Graph.of(self._engine().prepared.graph.model)
        recorded = self._recorded()
        self._multi_label_ = kind is not None and (
            recorded.probabilities == "independent"
            or is_multi_label(self._bundle)
            or self._takes_sigmoids(graph)
        )
        if (
            beside_label
            and not recorded.probabilities
            and (
                first_improbable(sample["proba"], self._multi_label_) is not None
                or gives_margins(graph)
                or self._are_margins(graph, self._schema.requests)
            )
        ):
            self._score_kind_ = "margins"
        if beside_label and recorded.probabilities == "margins":
            self._score_kind_ = "margins"
        self._own_classes_ = self._find_classes(graph, sample)
        names = name_classes(self._own_classes_, self._names_given())
        self.classes_, self._order_ = classes_for(names, y, names == recorded.classes)
        if self._score_kind_ == "margins" and max(widths["proba"], 2) != len(names):
            self._score_kind_ = None  # one for each pair of classes, say
        self._codes(sample)

    def _takes_sigmoids(self, graph: Graph) -> bool:
        """Whether a model by name takes a sigmoid of each logit, by its graph or its settings."""
        task = task_by_name(self._bundle)
        if not isinstance(task, Classify) or not self._configured_outputs(graph, task):
            return False
        return task.logits(graph)[1] == "sigmoid"

    def _read_ahead(self, bundle: Bundle) -> None:
        super()._read_ahead(bundle)
        is_multi_label(bundle)

    def _reopen(self, settings: Settings | None = None) -> tuple[Prepared, dict[str, Graph]]:
        """Up to pickle format 3, fit took an outlier detector's margins for those of 0 and 1."""
        prepared, graphs = super()._reopen(settings)
        graph = Graph.of(prepared.graph.model)
        tensors = [output.tensor for output in self._schema.requests.values()]
        if prepared.metadata or len(tensors) < 2 or class_labels(graph, tensors):
            return prepared, graphs
        signs = self._schema.outputs[1].width == 1 and classes_by_sign(graph, *tensors)
        as_probabilities = self._score_kind_ == "proba" and self.proba is None
        if signs and (signs != self._own_classes_ or as_probabilities):
            raise ModelError(
                "This estimator was fitted by an earlier release, which misread the model. Its "
                f"classes are {listing(signs)}, and its scores are margins.",
                "call fit on it again, and save it.",
            )
        return prepared, graphs

    def _recorded(self) -> Metadata:
        """What ``to_onnx`` recorded, if the outputs in use are those that it is about."""
        prepared = self._engine().prepared
        if Metadata not in prepared.shared:
            found = prepared.metadata or Metadata()
            own = {
                found.class_positions,
                *(v.name for v in prepared.graph.model.proto.graph.output),
            }
            in_use = all(output.tensor in own for output in self._schema.requests.values())
            prepared.shared[Metadata] = found if in_use else Metadata()
        return prepared.shared[Metadata]  # type: ignore[no-any-return]

    def _trusts_labels(self) -> bool:
        """Those of an export were held against its source, whose threshold may be any."""
        return self.label is not None or self._recorded().classes is not None

    def _find_classes(self, graph: Graph, sample: dict[str, Array]) -> list[Any]:
        if classes := self._recorded().classes:
            return classes
        requests = self._schema.requests
        tensors = [output.tensor for output in requests.values()]
        own = class_labels(graph, tensors) or (tensors[1:] and classes_by_sign(graph, *tensors))
        scores = next((values for role, values in sample.items() if role != "label"), None)
        count = None if scores is None else max(scores.shape[1], 2)
        if own and (count in (None, len(own)) or self._score_kind_ == "margins"):
            return list(own)
        texts = any(isinstance(each, str) for each in sample.get("label", np.empty(0)).flat)
        if self.classes is not None and (texts or not count):
            names = read_classes(self.classes)
            return names if isinstance(names[0], str) == texts else list(range(len(names)))
        if count and not texts:
            return list(range(count))
        raise SchemaError(
            "The model does not list its classes.", "pass classes=[...], in the model's order."
        )

    def _scores(self, outputs: dict[str, Array]) -> Array:
        """A column per class of ``classes_``: probabilities, or margins if it has only those."""
        kind = self._score_kind_
        scores = as_floats(outputs["logits" if kind == "logits" else "proba"])
        unchecked = kind == "proba" and not self._recorded().probabilities
        if unchecked and (row := first_improbable(scores, self._multi_label_)) is not None:
            tensor, found = self._schema.requests["proba"].tensor, scores[row].astype(float)
            raise ExecutionError(
                f"Output {tensor!r} is {short(found.round(3).tolist())} for "
                + row_named(row)
                + ", "
                "which are not the probabilities of one class each.",
                f"pass logits={tensor!r} if they are logits. For a model that may give a row "
                "several classes, use OnnxTransformer.",
            )
        if kind == "margins" and self._label_rule().least_wins:
            scores = -scores
        if len(self.classes_) == 1 == scores.shape[1]:  # trained on one class, which has that score
            return scores.astype(np.float64)
        return self._in_order(per_class(scores, str(kind), self._multi_label_))

    def _in_order(self, scores: Array) -> Array:
        """The model's columns in the order of ``classes_``."""
        unchanged = list(self._order_) == list(range(scores.shape[1]))
        return scores if unchanged else scores.T[self._order_].T

    def _codes(self, outputs: dict[str, Array]) -> Array:
        """Each row's position in ``classes_``. For a row without scores, it is arbitrary or -1."""
        if "label" not in outputs:
            return self._scores(outputs).argmax(axis=1)  # type: ignore[no-any-return]
        codes, kind = self._label_codes(outputs), self._score_kind_
        # Of two margins, converters do not agree on which has the sign of the second class.
        trusted = self._trusts_labels()
        if kind and not trusted and (kind != "margins" or len(self.classes_) > 2):
            self._check_agreement(codes, outputs["logits" if kind == "logits" else "proba"])
        return codes

    def _check_agreement(self, codes: Array, raw: Array) -> None:
        if (rule := self._label_rule()).by_vote:
            return
        scores = -as_floats(raw) if rule.least_wins else as_floats(raw)
        if scores.shape[1] == 1:
            scores = per_class(scores, str(self._score_kind_), False)
        scores = self._in_order(scores)
        if (row := first_disagreement(codes, scores)) is None:
            return
        label, scored = (output.tensor for output in self._schema.requests.values())
        own, best = self.classes_[[codes[row], scores[row].argmax()]].tolist()
        problem = (
            "The model's label for "
            + row_named(row)
            + f" is {own!r}, but {best!r} has the best score."
        )
        role = "logits" if self._score_kind_ == "logits" else "proba"
        hint = (
            f"pass label={label!r} to trust its labels, or only {role}={scored!r} for its scores."
        )
        if not rule.by_threshold:
            raise ExecutionError(problem, hint)
        warn(problem + f" The label is used, as the model compares with a threshold.\nHint: {hint}")

    def _labels_given(self) -> list[Any]:
        """What the label output holds for each of the model's classes."""
        own, label = self._own_classes_, self._schema.requests.get("label")
        by_position = label and label.tensor == self._recorded().class_positions
        return list(range(len(own))) if by_position else own

    def _label_codes(self, outputs: dict[str, Array]) -> Array:
        """The position of each row's label in ``classes_``, or -1 for a null."""
        labels, own = outputs["label"][:, 0], self._labels_given()
        codes = np.full(len(labels), -1, np.min_scalar_type(-len(own) - 1))
        for code, place in enumerate(self._order_):
            # Assigning through a mask would mispredict a branch for most rows.
            np.maximum(codes, (labels == own[place]) * codes.dtype.type(code + 1) - 1, out=codes)
        for row in np.flatnonzero(codes < 0).tolist():
            if labels[row] is not None:
                raise ExecutionError(
                    "The model's label for "
                    + row_named(row)
                    + f" is {short(labels[row])}, which is "
                    f"not among its classes: {listing(own)}.",
                    "pass classes=[...] in the model's order, or name the output with label=.",
                )
        return codes

    def predict(self, X: Any) -> Array:
        """Each row's class. Under ``handle_missing="propagate"``, a null result is None."""
        if not self.__sklearn_is_fitted__():
            return self._stand_in(X).predict(X)
        outputs = self._matrices(X)
        codes = self._codes(outputs)
        for role in outputs.keys() - {"label"}:  # a model picks a label even from NaN
            unscored = np.isnan(as_floats(outputs[role])).any(axis=1)
            if unscored.any() and not self._propagates:
                row = int(unscored.argmax())
                raise ExecutionError(
                    "The model's scores for " + row_named(row) + " are NaN, so it has no class.",
                    "fill that row's missing values, or pass handle_missing='propagate'.",
                )
            codes[unscored] = -1
        labels: Array = self.classes_[codes]
        return np.where(codes < 0, None, labels) if (codes < 0).any() else labels  # type: ignore[call-overload]

    @_scores_are("proba", "logits")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """A probability for each row and class of ``classes_``."""
        if not self.__sklearn_is_fitted__():
            return self._stand_in(X).predict_proba(X)  # type: ignore[no-any-return]
        outputs = self._matrices(X)
        scores = self._scores(outputs)
        if "label" in outputs and not self._trusts_labels():
            self._codes(outputs)  # which must agree with them
        return scores

    @_scores_are("margins")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """For a model that gives margins in place of probabilities, such as a linear SVM."""
        if not self.__sklearn_is_fitted__():
            return self._stand_in(X).decision_function(X)  # type: ignore[no-any-return]
        outputs = self._matrices(X)
        codes, margins = self._codes(outputs), self._scores(outputs)
        if len(self.classes_) > 2:
            return margins
        if self._recorded().probabilities == "margins":
            return margins[:, 1]  # the source's threshold may be any, so the label gives no sign
        if self._label_rule().least_wins:
            return np.subtract(margins[:, 1], margins[:, 0])
        # Converters differ in which of two columns has the sign of the second class.
        return np.abs(margins[:, 1]) * np.where(codes == 1, 1.0, -1.0)

    def _meaning(self) -> tuple[str | None, list[Any]]:
        """Tell an export what the scores are, and the model's label for each of ``classes_``."""
        kind = self._score_kind_
        if kind == "logits" and self._multi_label_:
            kind = "independent logits"
        elif kind == "margins" and self._label_rule().least_wins:
            kind = "distances"
        return kind, [self._labels_given()[place] for place in self._order_]
