"""Find out which columns a model's features come from, by shuffling one column at a time."""

import warnings

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline

from onnxtransform._export.steps import transforms
from tests.export import sources as s
from tests.export.everyday import PIPELINES


def everyday_pipeline(name):
    """The Pipeline itself, without what wraps it, and with a model at its end."""
    source, table = PIPELINES[name].fitted(rows=150)
    source = getattr(source, "best_estimator_", getattr(source, "regressor_", source))
    if not isinstance(source, Pipeline):
        source = make_pipeline(source)
    if transforms(source[-1]):
        source = s.fitted(Pipeline([*source.steps, ("ridge", Ridge())]), table, table.index % 2)
    return source, table


def features(source, table):
    with warnings.catch_warnings(action="ignore"):
        for _, step in source.steps[:-1]:
            table = table if hasattr(step, "fit_resample") else step.transform(table.copy())
    cells = table.toarray() if hasattr(table, "toarray") else table
    return pd.DataFrame(np.asarray(cells, object))


def moved_by(source, table):
    """For each feature, the columns whose shuffling changes it. No row keeps its cell."""
    before, order = features(source, table), np.roll(np.arange(len(table)), 1)
    found = [set() for _ in before]
    for place in range(table.shape[1] if table.ndim == 2 else 1):
        changed = table.copy()
        if isinstance(table, np.ndarray):
            changed[:, place] = table[order, place]
        elif table.ndim == 1:
            changed = table.iloc[order]
        else:
            changed[table.columns[place]] = table.iloc[order, place].set_axis(table.index)
        after = features(source, changed)
        for number in np.flatnonzero(~((before == after) | before.isna() & after.isna()).all()):
            found[number].add(place)
    return found
