"""Find out how the source takes pd.NA in a column of strings, or among objects.

pandas takes it for a null. scikit-learn's encoders take it for a category that they have not seen,
and its imputers refuse it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtransform._core.types import STRING
from onnxtransform._export.comparison import differences, source_results, usual_sizes
from onnxtransform._export.fields import Field
from onnxtransform._export.hard_rows import UNSEEN, with_value
from onnxtransform._export.samples import EditableSample
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.metadata import MISSING_TEXT, NA_TEXT, Markers


def markers_for_na(
    root: PipelineStep, sample: EditableSample, fields: Sequence[Field], missing: dict[str, Markers]
) -> dict[str, str | None]:
    """Give the marker of each input in which pd.NA is not as NaN, or None if nothing is like it."""
    steps = [step for step, _ in root.export.converted]
    readers: dict[Field, list[int]] = {}
    for number, step in enumerate(steps):
        for feature in step.inputs:
            readers.setdefault(feature.field, []).append(number)
    groups: dict[tuple[int, ...], list[int]] = {}
    for position, field in enumerate(fields):
        if field in readers and field.tensor in missing and field.dtype == STRING:
            groups.setdefault(tuple(dict.fromkeys(readers[field])), []).append(position)
    found: dict[str, set[str | None]] = {}
    for numbers, positions in groups.items():
        is_like = functools.partial(_is_like, [steps[n] for n in numbers], sample, positions)
        marker = MISSING_TEXT if is_like(np.nan) else NA_TEXT if is_like(UNSEEN) else None
        for position in positions:  # the columns of a matrix share one input
            found.setdefault(fields[position].tensor, set()).add(marker)
    for field in root.export.categories.keys() & {f for f in fields if f.dtype != STRING}:
        found[field.tensor] = {None}  # among numbers, it is a null only in pandas' own types
    others = {name: own for name, own in found.items() if own != {MISSING_TEXT}}
    return {name: own.pop() if len(own) == 1 else None for name, own in sorted(others.items())}


def _is_like(
    steps: Sequence[PipelineStep], sample: EditableSample, positions: Sequence[int], other: Any
) -> bool:
    """Each step that reads the columns is asked, since a later model may hide a difference."""
    if sample.na is None:
        return False
    try:
        with_na = sample.as_given(with_value(sample.as_strings(positions), positions, sample.na, 1))
        with_other = sample.as_given(with_value(sample, positions, other, 1))
        for step in steps:
            expected = source_results(step, with_other)
            if differences(expected, source_results(step, with_na), usual_sizes(expected)).any():
                return False
    except Exception:  # each library refuses in its own way
        return False
    return True
