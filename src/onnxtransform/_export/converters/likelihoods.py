"""GaussianNB, whose log likelihoods may be too large for their differences to be known."""

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, DType
from onnxtransform._export import scores
from onnxtransform._export.converters.linear import (
    affine,
    dense,
    doubles_of,
    in_float32,
    offer_logarithms,
)
from onnxtransform._export.features import float_type
from onnxtransform._export.step import Classes, PipelineStep

_TOLERATED = {FLOAT32: 1e-3, FLOAT64: 1e-6}
_ROUNDINGS = 4


def gaussian_bayes(step: PipelineStep) -> Classes:
    add, model, rows, columns = step.add, step.estimator, doubles_of(step), []
    for mean, variances, prior in zip(model.theta_, model.var_, model.class_prior_, strict=True):
        gaps = add("Sub", rows, add.constant(mean, FLOAT64))
        peak = np.log(prior) - np.log(2 * np.pi * dense(variances)).sum() / 2
        columns.append(affine(step, add("Mul", gaps, gaps), -0.5 / dense(variances), peak))
    logarithms = add("Concat", *columns, axis=1)
    # A column that was constant in two classes gives both the same term, which may be huge.
    if (np.diff(np.sort(model.var_, axis=0), axis=0) == 0).any():
        guard_noise(step, logarithms, FLOAT32 if in_float32(step) else FLOAT64)
    offer_logarithms(step, logarithms)
    shares = add("Softmax", logarithms, axis=1)
    return Classes(scores.best(add, logarithms), shares, None, float_type(step.features))


def guard_noise(step: PipelineStep, logarithms: str, dtype: DType) -> None:
    """Fail if the rounding of the source's sums may move its probabilities too far."""
    add, last = step.add, step.add.integers([1])
    best = add("ReduceMax", logarithms, last)
    noise = scores.scaled(add, add("Abs", best), "Mul", _ROUNDINGS * float(np.finfo(dtype).eps))
    zero, one = add.constant(0.0), add.constant(1.0)
    raised = add("Min", add("Add", add("Sub", logarithms, best), noise), zero)
    rivals = add("Sub", add("ReduceSum", add("Exp", raised), last), one)
    moves = add("Mul", rivals, add("Min", noise, one))
    reason = "a row so far from all classes that rounding decides between them"
    step.guard(add("Greater", moves, add.constant(_TOLERATED[dtype])), reason)
