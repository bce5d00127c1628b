"""Every public class, method and function has a valid numpydoc docstring, whose examples run."""

import doctest
import inspect
import re
import subprocess
import sys
import tempfile

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import onnxtransform
from docs.api_hook import methods_of

NAMED = {name: getattr(onnxtransform, name) for name in onnxtransform.__all__}
METHODS = {
    f"{name}.{method}": function
    for name, named in NAMED.items()
    for method, function in methods_of(named).items()
}
PUBLIC = NAMED | METHODS


def test_inherited_and_conditional_methods_are_checked_but_not_those_of_scikit_learn():
    conditional = {"OnnxClassifier.predict_proba", "OnnxClassifier.decision_function"}
    assert {"OnnxRegressor.fit", "OnnxTransformer.profile", *conditional} <= METHODS.keys()
    assert "OnnxClassifier.score" not in METHODS


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_passes_every_check_of_numpydoc(name):
    assert validate(f"onnxtransform.{name}")["errors"] == []


# A method that several classes inherit runs once.
@pytest.mark.parametrize("name", {named: name for name, named in PUBLIC.items()}.values())
def test_a_docstring_has_examples_that_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", {}, name, None, 0)
    assert any(example.want for example in test.examples), "no example shows a result"
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append).failed, "".join(report)


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if "\nParameters\n" in (inspect.getdoc(PUBLIC[name]) or "")]
)
def test_the_documented_defaults_are_those_of_the_signature(name):
    parameters = inspect.signature(PUBLIC[name]).parameters
    for each in NumpyDocString(inspect.getdoc(PUBLIC[name]))["Parameters"]:
        stated = re.search(r"default=(.*)", each.type)
        default = eval(stated[1]) if stated else inspect.Parameter.empty
        assert parameters[each.name.lstrip("*")].default == default, each.name


@pytest.mark.slow  # Python compiles every library anew for this flag
def test_every_name_imports_where_python_strips_docstrings():
    code = "from onnxtransform import *; print(OnnxClassifier.__doc__, CastError.__doc__)"
    shown = subprocess.check_output([sys.executable, "-B", "-OO", "-c", code], text=True)
    assert shown.split() == ["None", "None"]
