"""OnnxClassifier: a trained model's labels, probabilities or logits as predictions."""

import contextlib
import os
from typing import Any

from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from onnxtransform._core.errors import ModelError, SchemaError, listing
from onnxtransform._core.notices import Notices
from onnxtransform._core.public import public, with_doc_parts
from onnxtransform._core.types import Array
from onnxtransform._engine.prepared import Prepared
from onnxtransform._estimators.classes import (
    check_positions,
    classes_for,
    find_classes,
    name_classes,
    read_classes,
)
from onnxtransform._estimators.classifier_outputs import (
    are_margins,
    choose_outputs,
    recorded_metadata,
)
from onnxtransform._estimators.doc_parts import SHARED
from onnxtransform._estimators.labeller import Labeller
from onnxtransform._estimators.margins import has_margins, margins_of
from onnxtransform._estimators.predictor import OnnxPredictor, OptionalTarget
from onnxtransform._estimators.row_endings import as_classes
from onnxtransform._estimators.scores import first_improbable
from onnxtransform._estimators.several_labels import SeveralLabeller, classes_of, has_several_labels
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.classifiers import class_labels, gives_margins
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.labels import classes_by_sign
from onnxtransform._model.metadata import Metadata, read_metadata
from onnxtransform._model.model import Model
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.locating import is_at_hand
from onnxtransform._tasks.candidates.task import Candidates
from onnxtransform._tasks.candidates.wordings import Asked, read_candidates
from onnxtransform._tasks.classify import Classify, Labelled, is_multi_label
from onnxtransform._tasks.registry import task_by_name


def _scores_are(*kinds: str | None) -> Any:
    return available_if(lambda self: self._expected_score_kind() in kinds)


def _has_decision_function(classifier: "OnnxClassifier") -> bool:
    if classifier._has_candidates:
        return True
    return has_margins(classifier) or classifier._expected_score_kind() == "margins"


@public
@with_doc_parts(**SHARED)
class OnnxClassifier(OptionalTarget, ClassifierMixin, OnnxPredictor):  # type: ignore[misc]
    """Use a trained ONNX model as a scikit-learn classifier.

    It works with scikit-learn's scorers, inspection, calibration and stacking, and ``fit`` never
    trains it. If you name none of ``label``, ``proba`` and ``logits``, the model's outputs are
    used where their meaning is clear. See
    :ref:`Classifiers and regressors <pipelines#classifiers-and-regressors>`.

    Parameters
    ----------
    $model
    label : str or Output, default=None
        The tensor with each row's class. Without one, the best score decides. A label that you
        name is trusted, even where another class has the best score.
    proba : str or Output, default=None
        The tensor with a probability for each class, or with one for the second of two classes.
    logits : str or Output, default=None
        The tensor with a logit for each class, or with one for the second of two classes. Give
        at most one of ``proba`` and ``logits``.
    classes : list or dict, default=None
        The names of the classes in the order of the model's scores, or ``{position: name}``. By
        default they are the model's own, or else 0, 1, 2 and so on.
    candidates : list of str or dict, default=None
        Classes that the model was not trained on, or ``{class: wording}``. The model must come by
        name, and be an NLI model, an embedder, CLIP, SigLIP, or a language model with a
        :class:`Prompt`. ``classes`` then only serves to name an NLI model's own classes. See
        :ref:`Zero-shot classes <zero-shot>`.
    $inputs
    $options

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the columns of ``predict_proba``. That order is sorted, unless
        :func:`to_onnx` recorded another. If ``y`` held sorted positions, these are positions too.
    $attributes

    See Also
    --------
    OnnxRegressor : Predict numbers with a model.
    OnnxTransformer : Return any outputs of a model as columns.
    to_onnx : Export a fitted pipeline as a model.

    Examples
    --------
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import OnnxClassifier
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 2] x) => (float[N, 2] logits) { logits = Neg(x) }
    ... ''')
    >>> X = [[0.0, 2.0], [3.0, 2.0]]
    >>> classifier = OnnxClassifier(model, classes=["cat", "dog"]).fit(X)
    >>> classifier.predict(X)
    array(['cat', 'dog'], dtype=object)
    >>> classifier.score(X, ["cat", "cat"])
    0.5
    """

    label: Any
    proba: Any
    logits: Any
    classes: Any
    _score_kind_: str | None
    _margins_: str | None
    _multi_label_ = _several_ = False

    def __init__(
        self,
        model: Any,
        *,
        variant: str | None = None,
        label: Any = None,
        proba: Any = None,
        logits: Any = None,
        classes: Any = None,
        candidates: Any = None,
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
        # Candidates and a model from to_onnx give the classes, so scorers need no fit.
        is_unknown = name == "classes_" and not self.__sklearn_is_fitted__()
        if is_unknown and self.candidates is not None:
            with contextlib.suppress(SchemaError):
                return classes_for([*read_candidates(self.candidates).classes], None, False)[0]
        elif is_unknown:
            with contextlib.suppress(ModelError):
                model = self._model_at_hand()
                recorded = (read_metadata(model.proto) if model else None) or Metadata()
                if own := recorded.classes:
                    if isinstance(own[0], list):
                        return classes_of(recorded)
                    names = name_classes(own, self.classes)
                    return classes_for(names, None, keep_order=names == own)[0]
        return super().__getattr__(name)

    def _model_at_hand(self) -> Model | None:
        """``hasattr`` leads here, and must start neither a download nor a conversion."""
        if not is_at_hand(self.model):
            return None
        return self._current_bundle().unfitted(self.model).open()[MAIN]

    def _expected_score_kind(self) -> str | None:
        """Ensembles choose a method before they fit, so until then the graph has to tell."""
        if "_score_kind_" in vars(self):
            return self._score_kind_
        is_open = self.proba is None and self.logits is None and self.candidates is None
        with contextlib.suppress(ModelError, SchemaError):
            if is_open and (model := self._model_at_hand()):
                graph = Graph.of(model)
                if kind := (read_metadata(graph.model.proto) or Metadata()).probabilities:
                    return "margins" if kind == "margins" else "proba"
                if gives_margins(graph) or are_margins(graph, self._outputs(graph)):
                    return "margins"
        return "proba"

    def _outputs(self, graph: Graph) -> dict[str, Any]:
        return choose_outputs(graph, self.label, self.proba, self.logits)

    def _configured_outputs(self, graph: Graph, task: Classify) -> dict[str, Any] | None:
        if any(each is not None for each in (self.label, self.proba, self.logits)):
            return None
        if not task.apply and len(task.labels) > 1:
            raise SchemaError("The model's problem_type is regression.", "use OnnxRegressor.")
        return {"logits": task.logits(graph)[0]}

    def _names_given(self) -> Any:
        """Give the class names from the user, or else from the configuration of a model by name."""
        labels = task.labels if isinstance(task := task_by_name(self._bundle), Labelled) else ()
        return labels if self.classes is None and len(labels) > 1 else self.classes

    @property
    def _has_candidates(self) -> bool:
        if self._is_fitted():
            return isinstance(self._task, Candidates)
        return self.candidates is not None

    def _asked(self) -> Asked:
        for name in ("label", "proba", "logits"):
            if getattr(self, name) is not None:
                raise SchemaError(f"Both candidates and {name} are given.", f"leave out {name}.")
        own = None if self.classes is None else read_classes(self.classes)
        return read_candidates(self.candidates)._replace(as_logits=True, own_classes=own)

    def _settle_candidates(self, task: Candidates, y: Array | None) -> None:
        self._margins_, self._score_kind_, self._multi_label_ = None, "logits", task.independent
        self._own_classes_ = names = [*task.classes]
        check_positions(names, y)
        self.classes_, self._order_ = classes_for(names, y, False, "add the others to candidates")

    def _settle(self, X: Any, y: Array | None) -> None:
        if isinstance(self._task, Candidates):
            self._settle_candidates(self._task, y)
            return
        widths = self._widths()
        recorded = recorded_metadata(self._engine().prepared, self._schema.requests)
        self._margins_ = recorded.margins if recorded.probabilities != "margins" else None
        if has_several_labels(recorded, widths.get("label", 1)):
            self._settle_several(recorded, "proba" in widths)
            return
        if widths.get("label", 1) != 1:
            raise SchemaError(
                f"The model gives {widths['label']} labels for a row.",
                "use OnnxTransformer for a model with several targets.",
            )
        kind = self._score_kind_ = next(iter(widths.keys() - {"label"}), None)
        sample = self._matrices(X, Notices())
        beside_label = kind == "proba" and self.proba is None and "label" in widths
        prepared, requests = self._engine().prepared, self._schema.requests
        graph = Graph.of(prepared.graph.model)
        self._multi_label_ = kind is not None and (
            recorded.probabilities == "independent"
            or is_multi_label(self._bundle)
            or self._takes_sigmoids(graph)
        )
        if beside_label and not recorded.probabilities:
            improbable = first_improbable(sample["proba"], self._multi_label_) is not None
            if improbable or gives_margins(graph) or are_margins(graph, requests):
                self._score_kind_ = "margins"
        elif beside_label and recorded.probabilities == "margins":
            self._score_kind_ = "margins"
        self._own_classes_ = recorded.classes or find_classes(
            graph, requests, sample, self.classes, margins=self._score_kind_ == "margins"
        )
        names = name_classes(self._own_classes_, self._names_given())
        self.classes_, self._order_ = classes_for(names, y, names == recorded.classes)
        if self._score_kind_ == "margins" and max(widths["proba"], 2) != len(names):
            self._score_kind_ = None  # one for each pair of classes, say
        self._labeller().codes(sample)

    def _settle_several(self, recorded: Metadata, has_scores: bool) -> None:
        if self.classes is not None:
            raise SchemaError("The model gives a row several labels.", "leave out classes.")
        kinds = {"margins": "margins", "exclusive": "proba", "independent": "proba"}
        self._score_kind_ = kinds.get(recorded.probabilities or "") if has_scores else None
        self.classes_, self._several_ = classes_of(recorded), True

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

    def _any_labeller(self) -> Labeller | SeveralLabeller:
        if not self._several_:
            return self._labeller()
        return SeveralLabeller(recorded_metadata(self._engine().prepared, self._schema.requests))

    def _labeller(self) -> Labeller:
        return Labeller(
            self._engine().prepared,
            self._schema.requests,
            self._score_kind_,
            self._multi_label_,
            self.label is not None,
            self.classes_,
            self._own_classes_,
            self._order_,
        )

    def _classify_few_rows(self, X: Any, method: str) -> Any:
        return self._few_rows(X, as_classes, method, self.label is None, len(self.classes_))

    def _meaning(self) -> tuple[str | None, list[Any]]:
        """Tell an export what the scores are, and the model's label for each of ``classes_``."""
        if self._several_:
            raise ModelError(
                "A step of ours that gives a row several labels cannot be exported again.",
                "export its source in its place.",
            )
        kind, labeller = self._score_kind_, self._labeller()
        if kind == "logits" and self._multi_label_:
            kind = "independent logits"
        elif kind == "margins" and labeller.rule().least_wins:
            kind = "distances"
        values = labeller.label_values()
        return kind, [values[place] for place in self._order_]

    def predict(self, X: Any) -> Array:
        """Predict each row's class.

        This works without ``fit`` too. To serve single rows, call ``fit`` once.

        Parameters
        ----------
        X : table
            A :ref:`table in memory <columns#tables>`, or one row as a dict.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            One of ``classes_`` for each row, or an indicator matrix for an exported multi-label
            classifier. Under ``handle_missing="propagate"``, a row without a result gets None.

        Raises
        ------
        ExecutionError
            If a row's scores are NaN, or if a label that you did not name contradicts them.

        See Also
        --------
        OnnxClassifier.predict_proba : Predict the probability of each class.

        Examples
        --------
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxClassifier
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 2] x) => (float[N, 2] logits) { logits = Neg(x) }
        ... ''')
        >>> OnnxClassifier(model, classes=["cat", "dog"]).predict([[0.0, 2.0], [3.0, 2.0]])
        array(['cat', 'dog'], dtype=object)
        """
        fitted = self._stand_in(X)
        if (codes := fitted._classify_few_rows(X, "predict")) is not None:
            return fitted.classes_[codes]  # type: ignore[no-any-return]
        outputs = fitted._matrices(X)
        return fitted._any_labeller().labels(outputs, fitted._propagates)

    @_scores_are("proba", "logits")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class.

        This method exists only if the model gives probabilities or logits. Logits go through a
        softmax, or through a sigmoid if there is only one or the model is multi-label.

        Parameters
        ----------
        X : table
            A :ref:`table in memory <columns#tables>`, or one row as a dict.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities as float64, in the order of ``classes_``. An exported multi-label
            classifier gives a matrix or a list of them, as its source does.

        Raises
        ------
        ExecutionError
            If scores that were taken for probabilities are not, or contradict the label.

        See Also
        --------
        OnnxClassifier.decision_function : Give each row's margins.

        Examples
        --------
        >>> from onnx.parser import parse_model
        >>> from onnxtransform import OnnxClassifier
        >>> model = parse_model('''
        ...     <ir_version: 10, opset_import: ["": 21]>
        ...     g (float[N, 2] x) => (float[N, 2] logits) { logits = Neg(x) }
        ... ''')
        >>> OnnxClassifier(model).predict_proba([[0.0, 2.0], [3.0, 2.0]]).round(2)
        array([[0.88, 0.12],
               [0.27, 0.73]])
        """
        if not self._is_fitted():
            # The fitted copy may turn out not to have this method.
            return self._stand_in(X).predict_proba(X)  # type: ignore[no-any-return]
        if (result := self._classify_few_rows(X, "predict_proba")) is not None:
            return result  # type: ignore[no-any-return]
        outputs = self._matrices(X)
        return self._any_labeller().probabilities(outputs)

    @available_if(_has_decision_function)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Give each row's margins.

        This method exists if the model gives margins in place of probabilities, as a linear SVM
        does. Distances, as from k-means, are negated. An export also has it beside
        ``predict_proba`` if its source has both, and computes its probabilities from its margins.
        So has a classifier that LightGBM saved. With ``candidates``, the margins are the
        similarities, the logits of entailment, or the log-likelihoods.

        Parameters
        ----------
        X : table
            A :ref:`table in memory <columns#tables>`, or one row as a dict.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            A margin for each of ``classes_``. With two classes, there is one margin for a row,
            which grows towards the second class.

        See Also
        --------
        OnnxClassifier.predict_proba : Predict the probability of each class.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn.linear_model import RidgeClassifier
        >>> from onnxtransform import OnnxClassifier, to_onnx
        >>> X = np.array([[-1.0], [1.0]])
        >>> model = to_onnx(RidgeClassifier().fit(X, ["low", "high"]), X)
        >>> OnnxClassifier(model).decision_function(X).round(2)
        array([ 0.67, -0.67])
        """
        if not self._is_fitted():
            return self._stand_in(X).decision_function(X)  # type: ignore[no-any-return]
        if isinstance(self._task, Candidates):
            scores = self._task.scores_behind(self._matrices(X)["logits"])[:, self._order_]
            return scores if len(self.classes_) > 2 else scores[:, 1] - scores[:, 0]
        if has_margins(self):
            return margins_of(self, X)
        if (result := self._classify_few_rows(X, "decision_function")) is not None:
            return result  # type: ignore[no-any-return]
        outputs = self._matrices(X)
        return self._any_labeller().margins(outputs)
