"""Make the record of an export's contributions from what its converters have noted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from onnxtransform._core.types import Array
from onnxtransform._export.explained import scores_of
from onnxtransform._export.result_columns import ResultColumns
from onnxtransform._export.step import PipelineStep, Result
from onnxtransform._export.sums import Block, Noted, NotedPart, NotedProduct, NotedTrees, Sum
from onnxtransform._model import protos
from onnxtransform._model.additive import Additive, NotAdditive, Product, Trees
from onnxtransform._model.runs import Runs

_Part = Trees | Product
_Uses = dict[int, list[tuple[int, float]]]
"""For each of a model's targets, the scores to which it adds, each with its factor."""


def record_of(
    step: PipelineStep, result: Result, proto: onnx.ModelProto, blocks: dict[str, list[Block]]
) -> Additive | NotAdditive:
    """``blocks`` says how the products of this model were split."""
    if isinstance(scores := scores_of(step, result), NotAdditive):
        return scores
    columns, parts = ResultColumns(step.export), list[_Part]()
    for model, uses in _by_model(scores.sums).items():
        if isinstance(model, NotedTrees):
            parts += _tree_parts(model, uses, columns)
        elif isinstance(model, NotedProduct):
            parts += _product_parts(model, uses, columns, blocks.get(model.multiplied.sums))
        else:
            parts += _included_parts(model, uses, columns)
    listed, positions = columns.ordered({each for part in parts for each in _columns_in(part)})
    bias = tuple(float(each.get(None, 0)) for each in scores.sums)
    placed = tuple(_renumbered(part, positions) for part in parts)
    record = Additive(scores.sums_to, bias, scores.classes, listed, placed)
    if not (record.tensors <= protos.names_in(proto.graph) and np.isfinite(bias).all()):
        return NotAdditive(
            f"the graph of {step} does not hold the terms of its sums",
            "export and explain a model inside it",
        )
    return record


def _by_model(sums: list[Sum]) -> dict[Noted, _Uses]:
    found: dict[Noted, _Uses] = {}
    for score, each in enumerate(sums):
        for term, factor in each.items():
            if term is not None:
                found.setdefault(term[0], {}).setdefault(term[1], []).append((score, factor))
    return found


def _layers(uses: _Uses, targets: int) -> Iterator[tuple[Array, Array]]:
    """In a part, a target adds to one score. Give the scores and the factors of each part."""
    for layer in range(max(map(len, uses.values()))):
        scores, scales = np.full(targets, -1), np.zeros(targets)
        for target, own in uses.items():
            if layer < len(own):
                scores[target], scales[target] = own[layer]
        yield scores, scales


def _tree_parts(model: NotedTrees, uses: _Uses, columns: ResultColumns) -> list[_Part]:
    """Each of the step's features is a player, even if no tree tests it. Combinations follow."""
    own = columns.of_features(model.step)
    combinations = dict.fromkeys(each for each in model.players if len(each) > 1)
    numbers = {each: len(own) + place for place, each in enumerate(combinations)}
    players = Runs.of([numbers.get(each, each[0]) for each in model.players])
    places = Runs.of([*own, *[-1] * len(numbers)])
    shared = tuple(tuple(own[[*each]].tolist()) for each in numbers)
    layers = _layers(uses, model.written.targets)
    return [model.written.as_part(*layer, players, places, shared) for layer in layers]


def _product_parts(
    model: NotedProduct, uses: _Uses, columns: ResultColumns, blocks: list[Block] | None
) -> list[_Part]:
    tensors, weights, targets = model.multiplied, model.weights, model.weights.shape[1]
    own, means = columns.of_features(model.step), _feature_means(model, columns)
    # The matrix has the kept features, and then each group's share of each target.
    groups = tensors.gathered
    shares = [columns.of_group(own[each]) for each in groups]
    own = np.append(own[tensors.kept], np.repeat(shares, targets)).astype(np.int64)
    means = np.concatenate([means[tensors.kept], *(means[each] @ weights[each] for each in groups)])
    parts, start = list[_Part](), 0
    for width, matrix, table in blocks or [Block(len(own), tensors.matrix, tensors.weights)]:
        span = slice(start, start := start + width)
        places, centre = own[span], means[span]
        if table is None:
            places = np.full(targets, columns.of_group(places))
            centre = centre @ weights[tensors.kept[span]]
        parts += [
            Product(matrix, table, Runs.of(s), tuple(f.tolist()), Runs.of(places), _short(centre))
            for s, f in _layers(uses, targets)
        ]
    return parts


def _feature_means(model: NotedProduct, columns: ResultColumns) -> Array:
    """That of a feature without weight does not matter."""
    if model.reading == "centred":
        return np.zeros(len(model.weights))
    means = np.nan if model.reading == "changed" else columns.means(model.step)
    if model.reading == "zero-filled":  # a recorded mean leaves out the rows with NaN
        means = np.where(means == 0, 0, np.nan)
    return np.where(np.isnan(means) & ~model.weights.any(axis=1), 0, means)


def _short(means: Array) -> tuple[float, ...] | None:
    if not np.isfinite(means).all():
        return None
    return tuple((means[:1] if (means == means[0]).all() else means).tolist())


def _included_parts(model: NotedPart, uses: _Uses, columns: ResultColumns) -> list[_Part]:
    own, step = columns.of_features(model.step), model.step
    numbers = [columns.named(c, step.path) if isinstance(c, str) else own[c] for c in model.columns]
    part = _renumbered(model.part, np.array(numbers))
    return [
        replace(part, scores=Runs.of(scores), scales=tuple(scales.tolist()))
        for scores, scales in _layers(uses, len(part.scales))
    ]


def _columns_in(part: _Part) -> set[int]:
    return set(part.columns.array().tolist()) - {-1}


def _renumbered(part: _Part, new: Array) -> _Part:
    part = replace(part, columns=Runs.of(np.append(new, -1)[part.columns.array()]))
    if isinstance(part, Product):
        return part
    return replace(part, shared=tuple(tuple(new[[*each]].tolist()) for each in part.shared))
