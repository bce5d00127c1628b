"""imbalanced-learn's ensembles and its Pipeline are on a list with all their parameters."""

import inspect

import pytest
from imblearn import ensemble
from imblearn.pipeline import Pipeline

from onnxtransform._export.converters import lists
from onnxtransform._export.converters.imblearn import PREDICTORS


@pytest.mark.parametrize("kind", [Pipeline, *(getattr(ensemble, n) for n in ensemble.__all__)])
def test_every_parameter_is_on_the_list(kind):
    known = (lists.PREDICTORS | PREDICTORS)[f"imblearn.{kind.__name__}"].parameters
    assert [name for name in inspect.signature(kind).parameters if name not in known] == []
