"""Settle, while an estimator is accelerated, how it will give its contributions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._estimators.acceleration import following
from onnxtransform._estimators.acceleration.explainer import Explainer
from onnxtransform._estimators.acceleration.graphs import Graph, NamedStep, graph_links
from onnxtransform._estimators.acceleration.linear_terms import LinearTerms, weights_of
from onnxtransform._estimators.acceleration.speed_rules import may_be_a_sum
from onnxtransform._estimators.explaining import Explains
from onnxtransform._export.dependencies import Ancestry
from onnxtransform._export.feature_names import distinct, is_made_up
from onnxtransform._export.kept_branches import Keeper, KeptBranch
from onnxtransform._export.lineage import grouped, stand_ins
from onnxtransform._export.parts import is_trained_on_same_rows
from onnxtransform._export.step import Data, is_sparse
from onnxtransform._model.additive import NotAdditive
from onnxtransform._tables.branches import columns_of
from onnxtransform._tasks.contributions.columns import BASE

_ANY_MODEL = "use an explainer that takes any model, such as shap.PermutationExplainer"
_OWN_METHOD = "call that step's own contributions, on what the steps before it give"
_NAMELESS = (
    "This model has no contributions to name: a step in Python computes features from several "
    "columns, and gives them no names.",
    "have that step return a frame, or give it get_feature_names_out (for a FunctionTransformer, "
    "feature_names_out=). Then call accelerate again.",
)


class Explaining:
    """Follows X through the steps before the model's own graph, as ``Splitter`` places them."""

    def __init__(self, source: Any, X: Any, sample: Any) -> None:
        """The columns are those of all of X, since the first of its dicts may lack a key."""
        fitted = getattr(source, "feature_names_in_", None)
        fitted = [] if fitted is None else [*fitted]
        self._labels, self._columns = following.labels_of(X, fitted), columns_of(X)
        self._has_names = bool(fitted) or not isinstance(self._columns, int)
        self._table = following.start(self._labels, is_trained_on_same_rows(source))
        self._data, self._front = Data(lambda _: sample), list[tuple[NamedStep, bool]]()
        self._followed = 0
        self._refuse("it has no step that predicts", _ANY_MODEL)

    def passed(self, steps: Sequence[NamedStep], is_checked: bool) -> None:
        """These steps come next, and are not in the last graph."""
        self._front += [(each, is_checked) for each in steps]

    def ancestry(self, branches: list[KeptBranch]) -> Ancestry:
        """Describe what the last graph reads. Only a model that has contributions asks."""
        for (path, estimator), is_checked in self._front[self._followed :]:
            name = path.rpartition("__")[2]
            self._table = following.follow(estimator, name, self._data, self._table, is_checked)
            self._data, self._followed = self._data.then(estimator.transform), self._followed + 1
        table = self._table
        results = [
            following.follow(
                each.estimator,
                each.path[-1],
                self._data.then(each.selection.of),
                following.chosen(table, each.selection.positions),
                is_checked=False,
                width=each.width,
            )
            for each in branches
        ]
        return replace(following.side_by_side([table, *results]), names=table.names)

    def ended_in_graph(self, graph: Graph, has_branches: bool) -> None:
        if isinstance(graph.record, NotAdditive):
            self._refuse(*graph.record)
        elif graph.lacks_names and (has_branches or self._front):
            self.explainer = Explainer(refusal=_NAMELESS)
        elif graph.record:
            self.explainer = self._with_names(map(str, graph.record.columns))

    def ended_in_python(self, model: NamedStep, X: Any, reason: str) -> None:
        """X is what the model gets."""
        step = f"{type(model.estimator).__name__} ({model.path})"
        hint = _OWN_METHOD if isinstance(model.estimator, Explains) else _ANY_MODEL
        self._refuse(f"its step {step} stays in Python, since {reason}", hint)
        if (found := weights_of(model.estimator)) is not None:
            if len((table := self.ancestry([])).positions) == found[0].shape[1]:
                self.explainer = self._with_terms(table)
        elif is_sparse(X) and may_be_a_sum(model.estimator):
            try:
                graph = graph_links([model], X, ["predict"], False, Keeper(ancestry=self.ancestry))
            except Exception:  # it would also stay for another reason than speed
                return
            self.ended_in_graph(graph, has_branches=False)
            if not self.explainer.refusal:
                self.explainer = replace(self.explainer, graph=graph.links["predict"])

    def _refuse(self, reason: str, hint: str) -> None:
        cause = f"This model has no exact contributions: {reason}."
        self.explainer = Explainer(refusal=(cause, f"{hint}."))

    def _with_terms(self, table: Ancestry) -> Explainer:
        others = np.flatnonzero(table.positions < 0).tolist()
        names = table.names() if others else []
        if any(is_made_up(names[each]) for each in others):
            return Explainer(refusal=_NAMELESS)
        own = distinct(names, others, table.columns, table.makers.__getitem__)
        origins, places = grouped(table.positions.tolist(), stand_ins(table), lambda _: own)
        means = None if table.means is None or np.isnan(table.means).all() else table.means
        terms = LinearTerms(len(origins), np.array(places, np.int32), means)
        return replace(self._with_names(each.name for each in origins), terms=terms)

    def _with_names(self, names: Iterable[str]) -> Explainer:
        """A column of X gets its own label back, which may be no text. The base comes last."""
        labels = dict(zip(self._table.columns, self._labels, strict=True))
        found, base = [labels.get(name, name) for name in names], BASE
        while base in found:
            base += "_"
        places = {} if self._has_names else {label: n for n, label in enumerate(self._labels)}
        return Explainer(
            [*found, base],
            positions=[places[name] for name in found if name in places],
            columns=self._columns if self._table.by_position else None,
        )
