"""Cut a fitted estimator into runs of steps that become graphs, and steps that stay in Python."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from onnxtransform._core.errors import SchemaError
from onnxtransform._estimators.acceleration.copies import Copies
from onnxtransform._estimators.acceleration.explaining import Explaining
from onnxtransform._estimators.acceleration.graphs import NamedStep, graph_links
from onnxtransform._estimators.acceleration.links import Branch, Link, PythonLink
from onnxtransform._estimators.acceleration.report import Placement
from onnxtransform._estimators.acceleration.speed_rules import why_slower
from onnxtransform._export.conversion import first_rows_of
from onnxtransform._export.converters import composites
from onnxtransform._export.converters.table import converter_for
from onnxtransform._export.kept_branches import Keeper, KeptBranch
from onnxtransform._export.parts import parts_of
from onnxtransform._export.step import Declined, Refusal, spare_copy
from onnxtransform._tables.branches import columns_of

_TRIED_ROWS = 10_000
_EXACT = "it exports exactly"


class Splitter:
    """Finds the links of some methods, which all end in predictions or all in ``transform``.

    It tries to convert as many steps at once as it can. Each refusal names a step, which then stays
    in Python: a branch on its own if that is possible, or else the whole step that holds it.
    """

    def __init__(
        self, source: Any, path: str, copies: Copies, explaining: Explaining | None = None
    ) -> None:
        """``explaining`` is told where the steps end up, if they end in a model."""
        self._explaining = explaining
        self._steps, self._copies = _single_steps(source, path), copies
        self._kept: dict[str, str] = {}
        self._branches: dict[str, dict[tuple[str, ...], str]] = {s.path: {} for s in self._steps}
        self.placements: list[Placement] = []

    def links(self, X: Any, methods: list[str], feeds_python: bool) -> dict[str, list[Link]]:
        front, start, steps = list[Link](), 0, self._steps
        while start < len(steps):
            end = self._end_of_run(start)
            run, is_last = steps[start:end], end == len(steps)
            own = methods if is_last else ["transform"]
            if run[0].path in self._kept:
                self._place(run[0], "Python", self._kept[run[0].path])
                found: dict[str, list[Link]] = {m: self._in_python(run, m) for m in own}
                if self._explaining and is_last:
                    self._explaining.ended_in_python(run[0], X, self._kept[run[0].path])
            elif not (found := self._as_graph(run, X, own, feeds_python or not is_last)):
                continue
            if is_last:
                return {method: front + found[method] for method in methods}
            front, start = front + found["transform"], end
            X = self._after(run, X)
            if self._explaining:
                stays = run[0].path in self._kept or self._branches[run[0].path]
                self._explaining.passed(run, is_checked=not stays)
        return dict.fromkeys(methods, front)

    def _end_of_run(self, start: int) -> int:
        """A step with kept branches starts a run, since those read their columns from a table."""
        steps = self._steps
        if steps[start].path in self._kept:
            return start + 1
        ends = (
            place
            for place, (path, _) in enumerate(steps)
            if place > start and (path in self._kept or self._branches[path])
        )
        return next(ends, len(steps))

    def _as_graph(
        self, run: list[NamedStep], X: Any, methods: list[str], feeds_python: bool
    ) -> dict[str, list[Link]]:
        """Give no links if a step is refused, and note that it stays."""
        kept, inner = self._branches[run[0].path], list[Placement]()

        def branch_for(branch: KeptBranch) -> Branch:
            splitter = Splitter(branch.estimator, path := "__".join(branch.path), self._copies)
            if len(splitter._steps) == 1:
                splitter._kept[splitter._steps[0].path] = kept[branch.path]
            data = branch.selection.of(head(X, _TRIED_ROWS))
            links = splitter.links(data, ["transform"], feeds_python=True)["transform"]
            inner.extend(splitter.placements)
            by_index = hasattr(self._after(run[:1], head(X, 2)), "iloc")
            return Branch(path, branch.selection, links, branch.dtype, branch.columns, by_index)

        explaining = None if feeds_python else self._explaining
        keeper = Keeper(kept, why_slower, explaining.ancestry if explaining else None)
        try:
            graph = graph_links(run, X, methods, feeds_python, keeper, branch_for)
        except Exception as error:  # whatever goes wrong, the source's own step is right
            cause = str(getattr(error, "cause", error)).partition("\n")[0].removesuffix(".")
            self._keep(run, getattr(error, "refusal", Refusal((), cause)))
            return {}
        if explaining:
            explaining.ended_in_graph(graph, bool(kept))
        links = graph.links
        if what := self._why_by_position(run, X):
            links = {m: replace(s, columns=columns_of(X), what=what) for m, s in links.items()}
        self._place(run[0], "ONNX", _EXACT + ", but for the steps below" * bool(inner))
        self.placements += inner
        for step in run[1:]:
            self._place(step, "ONNX", _EXACT)
        if missing := [method for method in methods if method not in links]:
            for step in run:
                self._place(
                    step, "Python", f"only for {' and '.join(missing)}, which no graph gives"
                )
        return {m: [links[m]] if m in links else self._in_python(run, m) for m in methods}

    def _why_by_position(self, run: list[NamedStep], X: Any) -> str | None:
        """Name the input of a run, if other columns than these would change the source's result.

        A graph reads by name, and ignores the columns that it does not know.
        """
        first, columns = run[0].estimator, columns_of(X)
        has_names = isinstance(columns, list) and all(isinstance(each, str) for each in columns)
        if has_names and isinstance(first, ColumnTransformer):
            return None
        if place := [step.path for step in self._steps].index(run[0].path):
            return f"The result of {self._steps[place - 1].path}"
        return "The table" if isinstance(columns, list) and not has_names else None

    def _keep(self, run: list[NamedStep], refusal: Refusal) -> None:
        """A refusal that names no step is laid on the last, until none is left."""
        path, reason = refusal
        top = path[0] if path and path[0] in dict(run) else run[-1].path
        branches, branch = self._branches[top], path[:2]
        if path[1:] and path[0] == top and branch not in branches:
            branches[branch] = _inner_reason(path[2:], reason)
        elif branch in branches:
            self._kept[top] = f"its step {branch[1]} stays, since {branches[branch]}, and {reason}"
        else:
            self._kept[top] = reason

    def _in_python(self, run: list[NamedStep], method: str) -> list[Link]:
        methods = ["transform"] * (len(run) - 1) + [method]
        return [
            PythonLink(self._copies.of(s.estimator), m) for s, m in zip(run, methods, strict=True)
        ]

    def _after(self, run: list[NamedStep], X: Any) -> Any:
        """CatBoost keeps only the hashes of its categories, and so needs all rows to find them."""
        parts = (part for step in self._steps for part in parts_of(step.estimator))
        if not any(hasattr(part, "get_cat_feature_indices") for part in parts):
            X = head(X, _TRIED_ROWS)
        for step in run:
            X = step.estimator.transform(spare_copy(X))
        return X

    def _place(self, step: NamedStep, runs_in: str, reason: str) -> None:
        self.placements.append(Placement(step.path, type(step.estimator).__name__, runs_in, reason))


def head(X: Any, rows: int) -> Any:
    """The first rows, also of what only a Python step takes, such as a vector of numbers."""
    try:
        return first_rows_of(X, rows)
    except SchemaError:
        return X[:rows] if isinstance(X, np.ndarray) else X


def _inner_reason(path: tuple[str, ...], reason: str) -> str:
    return f"in {'__'.join(path)}, {reason}" if path else reason


def _single_steps(estimator: Any, path: str) -> list[NamedStep]:
    """Open up Pipelines, searches and frozen estimators, and leave out what does nothing."""
    if estimator is None or isinstance(estimator, str):
        return []
    try:
        converter = converter_for(estimator, transforms=False)
    except Declined:
        converter = None
    if converter is composites.pipeline:
        # A FunctionTransformer without a function may still turn an array into a frame.
        acting = dict(composites.acting_steps(estimator))
        return [
            single
            for name, step in estimator.steps
            if name in acting or composites.passes_through(step)
            for single in _single_steps(step, f"{path}__{name}" if path else name)
        ]
    if converter is composites.frozen:
        return _single_steps(estimator.estimator, path)
    if converter is composites.search and hasattr(estimator, "best_estimator_"):
        return _single_steps(estimator.best_estimator_, path)
    return [NamedStep(path or type(estimator).__name__.lower(), estimator)]
