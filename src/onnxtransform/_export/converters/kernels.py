"""Support vector machines and the other steps that compare a row with stored ones.

ONNX's own operators for the first keep their vectors in float32.
"""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export import scores
from onnxtransform._export.converters.linear import affine, dense, doubles_of, projected, weighed
from onnxtransform._export.converters.norms import normalized
from onnxtransform._export.explained import link_predictions
from onnxtransform._export.features import Feature, float_type, matrix_features
from onnxtransform._export.step import Classes, PipelineStep
from onnxtransform._model.builder import Builder

_LEAST_SHARE, _STOP, _MOST_ROUNDS = 1e-7, 0.005, 100  # libsvm's, for its probabilities


def squared_distances(add: Builder, rows: str, points: Array) -> str:
    """Rows and points are first centred on the points' mean, so that less cancels in the sum."""
    centre = points.mean(axis=0)
    rows, points = add("Sub", rows, add.constant(centre)), points - centre
    own = add("ReduceSumSquare", rows, add.integers([1]))
    others = add("Add", add("MatMul", rows, add.constant(-2 * points.T)), own)
    return add("Max", add("Add", others, add.constant((points**2).sum(axis=1))), add.constant(0.0))


def remoteness(add: Builder, rows: str, points: Array) -> str:
    """The squared distances, less a term that is the same for all points."""
    centre = points.mean(axis=0)
    rows, points = add("Sub", rows, add.constant(centre)), points - centre
    return add("Gemm", rows, add.constant(-2 * points.T), add.constant((points**2).sum(axis=1)))


def cosines(add: Builder, rows: str, points: Array) -> str:
    lengths = np.linalg.norm(points, axis=1)
    units = add.constant(points.T / np.where(lengths > 0, lengths, 1))
    return add("MatMul", normalized(add, rows, FLOAT64, "l2", sparse=False), units)


def _kernel(step: PipelineStep, points: Array, gamma: float | None) -> str:
    """A parameter that is None has the default of scikit-learn's pairwise kernels."""
    add, model, rows = step.add, step.estimator, doubles_of(step)
    gamma = 1 / points.shape[1] if gamma is None else gamma
    if model.kernel == "rbf":
        return add("Exp", scores.scaled(add, squared_distances(add, rows, points), "Mul", -gamma))
    if model.kernel == "laplacian":
        gaps = add("Abs", add("Sub", add.along("Unsqueeze", rows, [1]), add.constant(points)))
        return add("Exp", scores.scaled(add, add.along("ReduceSum", gaps, [2]), "Mul", -gamma))
    if model.kernel == "cosine":
        return cosines(add, rows, points)
    if model.kernel == "linear":
        return add("MatMul", rows, add.constant(points.T))
    products = affine(step, rows, gamma * points, 1 if model.coef0 is None else model.coef0)
    if model.kernel == "sigmoid":
        return add("Tanh", products)
    return add("Pow", products, add.constant(3 if model.degree is None else model.degree, FLOAT64))


def _decisions(step: PipelineStep, weights: Array, offsets: Array) -> str:
    """``weights`` has a column for each support vector."""
    model = step.estimator
    points = dense(model.support_vectors_)
    if model.kernel == "linear" or not len(points):
        if len(weights) == 1:  # else they are for pairs of classes, and no class has a margin
            return weighed(step, weights @ points, offsets)
        return affine(step, doubles_of(step), weights @ points, offsets)
    return affine(step, _kernel(step, points, float(model._gamma)), weights, offsets)


def support_regressor(step: PipelineStep) -> list[Feature]:
    values = _decisions(step, dense(step.estimator.dual_coef_), step.estimator.intercept_)
    return step.doubles(values, 1, float_type(step.features))


def one_class_machine(step: PipelineStep) -> list[Feature]:
    margins = _decisions(step, dense(step.estimator.dual_coef_), step.estimator.intercept_)
    return outliers(step, margins, "Greater")


def one_class_plane(step: PipelineStep) -> list[Feature]:
    model = step.estimator
    return outliers(step, weighed(step, model.coef_, -model.offset_))


def outliers(step: PipelineStep, margins: str, comparison: str = "GreaterOrEqual") -> list[Feature]:
    """A detector's labels and ratings. The comparison with 0 is true of an inlier's margin."""
    ratings = step.add("Add", margins, step.add.constant(step.estimator.offset_, FLOAT64))
    step.offer("decision_function", step.doubles(margins, 1, FLOAT64))
    step.offer("score_samples", step.doubles(ratings, 1, FLOAT64))
    labels = outlier_labels(step, scores.second_class_if(step.add, comparison, margins, 0))
    link_predictions(step, labels, margins)
    return labels


def outlier_labels(step: PipelineStep, is_inlier: str) -> list[Feature]:
    labels, dtype = step.add.integers([[-1], [1]]), np.dtype(np.int64)
    return matrix_features(step.add("Gather", labels, is_inlier), 1, dtype, dtype)


def support_classifier(step: PipelineStep) -> Classes:
    """Each pair of classes has a machine, whose decision is positive for the first of the two."""
    add, model, count = step.add, step.estimator, len(step.estimator.classes_)
    sign = -1 if count == 2 else 1  # scikit-learn shows libsvm's weights negated for two classes
    duals, owners = sign * dense(model.dual_coef_), np.repeat(np.arange(count), model.n_support_)
    weights = [
        duals[second - 1] * (owners == first) + duals[first] * (owners == second)
        for first, second in itertools.combinations(range(count), 2)
    ]
    decisions = _decisions(step, np.array(weights), sign * model.intercept_)
    if model.kernel == "linear":  # a refusal must not deny that its machines are linear
        step.export.sums.paths.append(step.path)
    for_second, zero = add("Neg", decisions), add.constant(0.0)
    positions = scores.best(add, scores.votes(add, add("LessOrEqual", decisions, zero), count))
    margins = for_second if count == 2 else decisions
    if count > 2 and model.decision_function_shape == "ovr":
        margins = scores.ranked_votes(add, add("Less", decisions, zero), for_second, count)
        positions = scores.best(add, margins) if model.break_ties else positions
    shares = _coupled(add, decisions, model) if hasattr(model, "predict_proba") else None
    return Classes(positions, shares, margins, float_type(step.features))


def _coupled(add: Builder, decisions: str, model: Any) -> str:
    """libsvm's probabilities: those that best fit each pair's sigmoid, by Wu, Lin and Weng."""
    count = len(model.classes_)
    logits = add("Mul", decisions, add.constant(-model._probA))
    firsts = add.sigmoid(add("Sub", logits, add.constant(model._probB)), FLOAT64)
    firsts = add("Clip", firsts, add.constant(_LEAST_SHARE), add.constant(1 - _LEAST_SHARE))
    seconds = add("Sub", add.constant(1.0), firsts)
    # The quadratic form has, for each class, the sum of its squared losses on the diagonal.
    as_first, as_second = map(add.constant, scores.sides(count))
    losses = (
        add("MatMul", add("Mul", shares, shares), side)
        for shares, side in ((seconds, as_first), (firsts, as_second))
    )
    diagonal, products = add("Add", *losses), add("Neg", add("Mul", firsts, seconds))
    places, (above, below) = np.diag(np.arange(count)), np.triu_indices(count, 1)
    places[above, below] = places[below, above] = count + np.arange(len(above))
    form = add("Gather", add("Concat", diagonal, products, axis=1), add.integers(places), axis=1)
    shape = add("Shape", diagonal)
    limits = add.integers(max(_MOST_ROUNDS, count)), add.constant(True)
    even = add("Expand", add.constant(1 / count), shape)
    return add(
        "Reshape", add("Loop", *limits, even, body=_round(add, form, diagonal, count)), shape
    )


def _round(outer: Builder, form: str, diagonal: str, count: int) -> onnx.GraphProto:
    """One round of coordinate descent. A row that is near enough stays as it is, as in libsvm."""
    body = onnx.GraphProto(name=outer.fresh("couple"))
    add, start = outer.inside(body), outer.fresh("shares")
    kinds, shapes = (
        (TensorProto.INT64, TensorProto.BOOL, TensorProto.DOUBLE),
        ((), (), (None, count)),
    )
    names = add.fresh("round"), add.fresh("go_on"), start
    body.input.extend(map(helper.make_tensor_value_info, names, kinds, shapes))

    def gaps(shares: str) -> str:
        slopes = add.along("ReduceSum", add("Mul", form, add.along("Unsqueeze", shares, [1])), [2])
        return add("Sub", add("ReduceSum", add("Mul", shares, slopes), add.integers([1])), slopes)

    shares = start
    for place, unit in enumerate(np.eye(count)):
        change = scores.column(add, add("Div", gaps(shares), diagonal), place)
        moved = add("Add", shares, add("Mul", change, add.constant(unit)))
        shares = add("Div", moved, add("Add", change, add.constant(1.0)))
    largest = add("ReduceMax", add("Abs", gaps(start)), add.integers([1]))
    is_far = add("GreaterOrEqual", largest, add.constant(_STOP / count))
    go_on = add.cast(add("ReduceMax", add.cast(is_far, FLOAT64), keepdims=0), np.dtype(bool))
    is_near = add("Less", largest, add.constant(_STOP / count))  # which NaN is not either
    ends = go_on, add("Where", is_near, start, shares)
    body.output.extend(map(helper.make_tensor_value_info, ends, kinds[1:], shapes[1:]))
    return body


def kernel_components(step: PipelineStep) -> list[Feature]:
    add, model = step.add, step.estimator
    similar = _kernel(step, dense(model.X_fit_), float(model.gamma_))
    means = dense(model._centerer.K_fit_rows_) - float(model._centerer.K_fit_all_)
    own = add("ReduceMean", similar, add.integers([1]))
    centred = add("Sub", add("Sub", similar, add.constant(means)), own)
    roots = np.sqrt(dense(model.eigenvalues_))
    axes = dense(model.eigenvectors_) / np.where(roots > 0, roots, np.inf)
    return projected(step, add("MatMul", centred, add.constant(axes)), len(roots))


def kernel_ridge(step: PipelineStep) -> list[Feature]:
    model, points = step.estimator, dense(step.estimator.X_fit_)
    weights = dense(model.dual_coef_).reshape(len(points), -1)
    if model.kernel == "linear":
        values = weighed(step, weights.T @ points, 0)
    else:
        values = step.add("MatMul", _kernel(step, points, model.gamma), step.add.constant(weights))
    return step.doubles(values, weights.shape[1], float_type(step.features))


def kernel_landmarks(step: PipelineStep) -> list[Feature]:
    """Nystroem's features are a row's similarities to some training rows, whitened."""
    model, points = step.estimator, dense(step.estimator.components_)
    whitening = step.add.constant(dense(model.normalization_).T)
    values = step.add("MatMul", _kernel(step, points, model.gamma), whitening)
    return projected(step, values, len(points))
