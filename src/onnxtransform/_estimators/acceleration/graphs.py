"""Turn one run of steps into one graph, with a link for each method that it gives."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from onnxtransform._estimators.acceleration.links import Branch, GraphLink
from onnxtransform._estimators.acceleration.methods import is_plain_logarithm
from onnxtransform._estimators.acceleration.results import ResultForm, UnknownForm
from onnxtransform._estimators.acceleration.speed_rules import why_no_gain
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._export.checks import OTHER_BITS
from onnxtransform._export.comparison import is_near
from onnxtransform._export.conversion import Conversion, first_rows_of
from onnxtransform._export.kept_branches import Keeper, KeptBranch
from onnxtransform._export.method_outputs import MethodOutputs
from onnxtransform._export.step import Export, blame, spare_copy
from onnxtransform._model.additive import Additive, NotAdditive, read_additive
from onnxtransform._tables.branches import columns_of
from onnxtransform._tables.edits import with_other_index

_SAMPLE_ROWS = 64
_LOGARITHM, _PROBABILITIES = "predict_log_proba", "predict_proba"


class NamedStep(NamedTuple):
    path: str
    estimator: Any


class Graph(NamedTuple):
    links: dict[str, GraphLink]
    record: Additive | NotAdditive | None
    """What its metadata says of its contributions."""
    lacks_names: bool
    """Whether its contributions have a feature for which the source has no name."""


class _Run(Pipeline):  # type: ignore[misc]
    """Steps from the middle of a fitted Pipeline, of which the last may not say that it is."""

    def __sklearn_is_fitted__(self) -> bool:
        return True


def graph_links(
    steps: list[NamedStep],
    X: Any,
    methods: list[str],
    feeds_python: bool,
    keeper: Keeper,
    branch_for: Callable[[KeptBranch], Branch] | None = None,
) -> Graph:
    """Raise an error with a ``refusal`` if a step has to stay in Python.

    A Python step may have a threshold anywhere, so what ``feeds_python`` must have the same bits as
    the source's result. ``branch_for`` links each branch that ``keeper`` leaves out of the graph.
    """
    source = _Run(steps)
    sample = with_other_index(first_rows_of(X, _SAMPLE_ROWS))
    if (own := methods[0]) not in ("predict", "transform"):
        raise _keeping(steps[-1], f"no converter gives its {own} exactly")
    expected = {own: getattr(source, own)(spare_copy(sample))}
    try:
        classes = source.classes_ if own == "predict" and is_classifier(source) else None
        forms = {own: ResultForm.of(expected[own], sample, classes)}
    except UnknownForm as unknown:
        raise _keeping(steps[-1], str(unknown)) from None

    conversion = Conversion(source, X, own == "transform", keeper)
    export = conversion.root.export
    for step, why in export.better_kept:
        raise step.refusal(why)
    if feeds_python and _may_round(export):  # the check's rows could agree by chance
        raise _keeping(steps[-1], OTHER_BITS)
    if reason := why_no_gain(export):
        raise _keeping(steps[-1], reason)
    by_logarithm = _LOGARITHM in methods and is_plain_logarithm(source)
    wanted = [each for each in methods if each != _LOGARITHM or not by_logarithm]
    outputs = MethodOutputs(conversion.root, conversion.result, wanted)
    check = functools.partial(
        conversion.checked_model, outputs.make_model, same_bits=feeds_python, nan_may_pass=False
    )
    try:
        proto = check(further=tuple(outputs.further))
    except Exception:
        if not outputs.further:
            raise
        proto = check()

    model, inputs, joined = proto.SerializeToString(), conversion.inputs(), keeper.joined(sample)
    columns = columns_of(X) if export.reads_by_position else None
    branches, links = [*map(branch_for, keeper.branches)] if branch_for else [], {}
    for method in filter(outputs.names.__contains__, wanted):
        if method != own:
            expected[method] = getattr(source, method)(spare_copy(sample))
            forms[method] = ResultForm.of(expected[method], sample)
        scorer = OnnxTransformer(model, inputs=inputs, outputs=outputs.names[method]).fit(joined)
        links[method] = link = GraphLink(scorer, branches, forms[method], columns)
        # The check ran on ONNX Runtime alone, and did not see the form of the result.
        is_label = link.form.classes is not None
        if not is_label and not is_near(
            link(spare_copy(sample), None), expected[method], feeds_python
        ):
            raise _keeping(steps[-1], f"the graph does not give what its {method} gives for X")
    if by_logarithm and _PROBABILITIES in links:
        links[_LOGARITHM] = replace(links[_PROBABILITIES], takes_logarithm=True)
    return Graph(links, read_additive(proto), export.lacks_names)


def _may_round(export: Export) -> bool:
    features = (f for _, result in export.converted if isinstance(result, list) for f in result)
    return bool(export.rounded) or not all(each.exact for f in features for each in f.operations)


def _keeping(step: NamedStep, reason: str) -> ValueError:
    return blame(ValueError(reason), (step.path,), reason)
