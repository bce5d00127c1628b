"""The bytes that a TreeGame states bound what the operating system counts."""

import numpy as np
import pytest

from tests import forests
from tests.helpers import run_python
from tests.native.test_tree_shap import grower_of
from tests.tree_games import node_of

MEASURE = """
import sys
import numpy as np
from onnxtransform import _native
from tests.systems import peak, start
from tests.tree_games import options_of

file, targets = _native.File.open(sys.argv[1].encode()), int(sys.argv[2])
ensemble, options = _native.Ensemble(file, 0, file.size), options_of(40, range(targets))
game = _native.TreeGame(ensemble, False, **options)
_, held, compiling, _ = np.array(game.sizes()).T
x, totals, covers = np.ones((300, 40), np.float32), np.full((41, 300), 0.0), np.ones(game.nodes)
stated = held.sum() + game.fixed_bytes + max(compiling.max(), game.scratch_bytes)

def report(bytes, work):
    _native.trim_heap()
    before = start()
    work()
    print(peak() - before, bytes / 2**20)

report(game.held_bytes + compiling.max(), lambda: _native.TreeGame(ensemble, False, **options))
report(stated, lambda: _native.CoverCounter(game, 0, game.parts).add([x], 300, covers))
report(stated, lambda: _native.TreeShap(game, 0, game.parts, covers).add([x], 0, totals, None))
"""


def chain(grower, depth):
    tree = grower.tree(1)
    for _ in range(depth):
        tree = forests.Branch(*grower.split(), tree, grower.tree(1))
    return tree


SHAPES = {
    "one large tree": (1, ["LEQ"], lambda grower: [grower.tree(40_000)], 1),
    "many trees": (1, ["LEQ"], lambda grower: [grower.tree(31)], 4000),
    "tables": (3, ["LEQ"], lambda grower: [grower.symmetric(5), grower.tree(2)], 2000),
    "sets": (1, ["MEMBER"], lambda grower: [grower.tree(31)], 3000),
    "many classes": (400, ["LEQ"], lambda grower: [grower.tree(400)], 20),
    "a deep tree": (1, ["LEQ"], lambda grower: [chain(grower, 4000)], 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_no_more_is_taken_than_is_stated(shape, tmp_path):
    targets, modes, grow, copies = SHAPES[shape]
    grower = grower_of(0, targets=targets, features=40, values=np.arange(99.0), modes=modes)
    path = tmp_path / "node"
    path.write_bytes(node_of(grow(grower) * copies).SerializeToString())
    taken, stated = np.loadtxt(run_python(MEASURE, path, targets).splitlines()).T
    assert (taken <= stated + 0.5).all(), (taken, stated)
    assert taken[-1] > max(3, stated[-1] / 4)
