"""One limit holds for an estimator's predictions, its contributions and their background."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor

from onnxtransform import MemoryLimitError, OnnxRegressor, to_onnx
from tests.helpers import assert_close, rows_of, run_python, save

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("explained-forest")]
X = rows_of(12000, 6)
LIMIT = 80
MEASURE = """
import sys
import numpy as np
from onnxtransform import OnnxRegressor
from tests.helpers import rows_of
from tests.systems import peak, start

path, result, limit = sys.argv[1:]
X = rows_of(12000, 6)
before = start()
model = OnnxRegressor(path, memory_limit=limit or None, threads=2).fit(X)
found = []
for background in (None, X[:2000], None):
    model.predict(X)
    found.append(model.contributions(X[:40], background=background))
print(peak() - before)
np.save(result, found)
"""


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    source = ExtraTreesRegressor(40, random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 2])
    return source, save(to_onnx(source, X[:50]), tmp_path_factory.mktemp("forest") / "m.onnx")


def test_the_peak_stays_inside_a_limit_that_is_otherwise_passed(forest, tmp_path):
    source, path = forest
    limited = float(run_python(MEASURE, path, tmp_path / "limited.npy", f"{LIMIT}MiB"))
    free = float(run_python(MEASURE, path, tmp_path / "free.npy", ""))
    assert limited <= LIMIT < free
    found = np.load(tmp_path / "limited.npy")
    assert (found == np.load(tmp_path / "free.npy")).all()
    assert_close(found.sum(axis=2), [source.predict(X[:40])] * 3, 1e-5)


def test_a_limit_that_is_too_small_says_so(forest):
    with pytest.raises(MemoryLimitError, match="memory_limit="):
        OnnxRegressor(forest[1], memory_limit="8MiB").contributions(X[:2])
