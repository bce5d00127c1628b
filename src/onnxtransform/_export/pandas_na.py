"""Find out how the source takes pd.NA in a column of strings.

pandas takes it for a null. scikit-learn's encoders take it for a category that they have not seen,
and its imputers refuse it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtransform._export.comparison import differences, source_results, usual_sizes
from onnxtransform._export.fields import Field
from onnxtransform._export.hard_rows import UNSEEN, with_value
from onnxtransform._export.samples import EditableSample, passing
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.metadata import NA_TEXT, Markers


def markers_for_na(
    root: PipelineStep, sample: EditableSample, fields: Sequence[Field], missing: dict[str, Markers]
) -> dict[str, str | None]:
    """Give the marker of each input in which pd.NA is not as NaN, or None if nothing is like it."""
    texts = [p for p, f in enumerate(fields) if f.tensor in missing and f.dtype == object]
    read = {each.field for step, _ in root.export.converted for each in step.inputs}
    texts = [position for position in texts if fields[position] in read]
    if not texts or (na := sample.na) is None:
        return {fields[position].tensor: None for position in texts}

    def is_like(other: Any, positions: Sequence[int]) -> bool:
        """Each step that reads the columns is asked, since a model may hide a difference."""
        own = {fields[position] for position in positions}
        converted = root.export.converted
        steps = [each for each, _ in converted if any(f.field in own for f in each.inputs)]
        try:
            first = with_value(sample.as_strings(positions), positions, na, 1)
            second = with_value(sample, positions, other, 1)
            for step in steps:
                found, expected = (
                    source_results(step, sample.as_given(t)) for t in (first, second)
                )
                if differences(expected, found, usual_sizes(expected)).any():
                    return False
        except Exception:  # each library refuses in its own way
            return False
        return True

    others = sorted({*texts} - {*passing(texts, functools.partial(is_like, np.nan))})
    unseen = passing(others, functools.partial(is_like, UNSEEN))
    found: dict[str, set[str | None]] = {}
    for position in texts:  # the columns of a matrix share one input
        marker = NA_TEXT if position in unseen else None if position in others else ""
        found.setdefault(fields[position].tensor, set()).add(marker)
    return {name: None if len(own) > 1 else own.pop() for name, own in found.items() if own != {""}}
