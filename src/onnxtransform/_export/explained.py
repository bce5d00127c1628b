"""Choose what a row of a model's contributions sums to, or say why there is no such thing.

That is a classifier's margins, or else its probabilities, and a regressor's predictions. A
converter whose result is a function of a sum *links* it to that sum. Whatever only hands a result
on, such as a search or a threshold, keeps the link.
"""

from collections.abc import Hashable, Sequence

from onnxtransform._export.affine import as_sums, combined, sums_behind
from onnxtransform._export.features import Feature
from onnxtransform._export.operations import Cast
from onnxtransform._export.step import Classes, PipelineStep, Result
from onnxtransform._export.sums import Scores, Sum
from onnxtransform._model.additive import MARGIN, PREDICTION, PROBABILITY, NotAdditive

_ANY_MODEL = "use an explainer that takes any model, such as shap.PermutationExplainer"
_READY = {
    "ours": (
        "{} holds an ONNX model that does not record its scores as sums",
        "call contributions on that step itself, or export its source with to_onnx first",
    ),
    "skl2onnx": (
        "{} was converted by skl2onnx, which does not record its scores as sums",
        f"explain the source with its own library, or {_ANY_MODEL}",
    ),
}


def scores_of(step: PipelineStep, result: Result) -> Scores | NotAdditive:
    export = step.export
    last = export.converted[-1][0] if export.converted else step
    if step.transforms:
        return NotAdditive(
            f"its last step, {last}, is exported for its transform and has no score",
            "export a pipeline that ends in a tree ensemble or a linear model",
        )
    if isinstance(result, Classes):
        found = _class_scores(step, result)
    else:
        found = _target_scores(step, result)
    if found is not None:
        return found
    for each, _ in export.converted:
        is_inside = each.path[: len(last.path)] == last.path and not each.transforms
        if is_inside and each.path in export.sums.ready and each.path not in export.sums.paths:
            reason, hint = _READY[export.sums.ready[each.path]]
            return NotAdditive(reason.format(each), hint)
    if last.path in export.sums.paths:
        return NotAdditive(f"{last} does not have one sum for each class or target", _ANY_MODEL)
    if any(path[: len(last.path)] == last.path for path in export.sums.paths):
        return NotAdditive(
            f"the result of {last} is no weighted sum of the scores of trees and linear models",
            f"export and explain a model inside it, or {_ANY_MODEL}",
        )
    return NotAdditive(f"{last} is neither a sum of trees nor a linear model", _ANY_MODEL)


def link_predictions(
    step: PipelineStep,
    results: Sequence[Feature],
    tensor: str,
    sums_to: str = MARGIN,
    scale: float = 1,
) -> None:
    """Have each result explained by its column of the tensor, if that is a sum."""
    for result, own in zip(results, sums_behind(step.export, tensor) or (), strict=False):
        step.export.sums.links[prediction_key(result)] = Scores([combined([(scale, own)])], sums_to)


def link_classes(
    step: PipelineStep,
    classes: Classes,
    tensor: str,
    sums_to: str = MARGIN,
    places: tuple[int, ...] | None = None,
) -> Classes:
    """``places`` has the class of each of the tensor's columns, if some classes have none."""
    if sums := sums_behind(step.export, tensor):
        step.export.sums.links[classes_key(classes)] = Scores(sums, sums_to, places)
    return classes


def link_to_regressor(step: PipelineStep, results: list[Feature], inner: list[Feature]) -> None:
    """Unless the results are linear in an inner regressor's predictions, explain that regressor."""
    if len(results) != len(inner) or not (found := _target_scores(step, inner)):
        return
    if as_sums(step.export, results) is None:
        for result, own in zip(results, found.sums, strict=True):
            step.export.sums.links[prediction_key(result)] = Scores([own])


def link_to_members(
    step: PipelineStep, classes: Classes, members: Sequence[tuple[PipelineStep, Classes]]
) -> Classes:
    """Explain each class or label by its own member, which has two classes."""
    found = [own for each in members if (own := _class_scores(*each))]
    if len(found) < len(members) or any(each.classes not in ((1,), (0, 1)) for each in found):
        return classes
    sums, sums_to = [*map(_for_second_class, found)], found[0].sums_to
    if sums_to == PROBABILITY and not classes.several:
        return classes  # whose probabilities are then normalized
    step.export.sums.links[classes_key(classes)] = Scores(sums, sums_to)
    return classes


def classes_key(classes: Classes) -> Hashable:
    return classes.probabilities or classes.margins or classes.positions


def prediction_key(feature: Feature) -> Hashable:
    operations = (each for each in feature.operations if not isinstance(each, Cast))
    return feature.field.tensor, feature.field.place, *operations


def _class_scores(step: PipelineStep, classes: Classes) -> Scores | None:
    found = step.export.sums.links.get(classes_key(classes))
    if found is None:
        sums = sums_behind(step.export, classes.margins or classes.probabilities or "")
        if sums is None:
            return None
        found = Scores(sums, MARGIN if classes.margins else PROBABILITY)
    if classes.several:
        return found if len(found.sums) == len(step.result_types) else None
    if found.classes:
        return found
    if (count := len(step.estimator.classes_)) == len(found.sums):
        return found._replace(classes=tuple(range(count)))
    return found._replace(classes=(1,)) if (len(found.sums), count) == (1, 2) else None


def _target_scores(step: PipelineStep, predictions: Sequence[Feature]) -> Scores | None:
    links = step.export.sums.links
    found = [own for each in predictions if (own := links.get(prediction_key(each)))]
    if len(found) == len(predictions):
        return Scores([each for own in found for each in own.sums], found[0].sums_to)
    sums = as_sums(step.export, predictions)
    return Scores(sums, PREDICTION) if sums else None


def _for_second_class(scores: Scores) -> Sum:
    """Where each of two classes has a margin, their difference is the log-odds."""
    if len(scores.sums) == 2 and scores.sums_to == MARGIN:
        return combined([(1, scores.sums[1]), (-1, scores.sums[0])])
    return scores.sums[-1]
