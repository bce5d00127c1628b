"""Tree SHAP's kernels, against the definition and for each instruction set."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from onnxtransform import _native
from tests import forests, tree_games
from tests.forests import Branch, Leaf
from tests.tree_games import by_definition, contributions, game_of, node_of

KERNELS = _native.kernel_sets()
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def grower_of(seed, dtype=np.float32, targets=1, features=4, **settings):
    random = np.random.default_rng(seed)
    values = settings.pop("values", forests.awkward_values(dtype))

    def votes():
        return [(int(random.integers(targets)), float(np.float32(random.uniform(-1, 1))))]

    return forests.Grower(random, values, votes, features, **settings)


def random_covers(trees, random, choices=(0, 0, 1, 2, 7, 300, 2**24)):
    nodes = [node for root in trees for node in tree_games.nodes_of(root)]
    return dict(zip(nodes, random.choice(choices, len(nodes)).tolist(), strict=True))


def assert_as_defined(game, trees, covers, x, players=range(4), counted=None, tolerance=2e-6):
    """The rows are repeated, so that they fill wide vectors."""
    expected = np.array([by_definition(trees, covers, row, players) for row in x])
    for kernels in KERNELS:
        how = {"covers": counted, "kernels": kernels, "width": max(players) + 1}
        found = contributions(game, np.tile(x, (11, 1)), **how)
        assert_allclose(found, np.tile(expected, (11, 1)), rtol=0, atol=tolerance)


def stump(feature, yes, no, threshold=0):
    yes, no = (each if isinstance(each, Branch) else Leaf([(0, each)]) for each in (yes, no))
    return Branch(feature, "LEQ", threshold, False, yes, no)


def test_a_tree_worked_out_by_hand():
    """Knowing nothing gives 2, the first feature 4, the second 4, and both 8."""
    tree = stump(0, stump(1, 8, 0), 0)
    covers = dict(zip(tree_games.nodes_of(tree), [4, 2, 2, 1, 1], strict=True))
    found = contributions(game_of(node_of([tree], covers)), np.zeros((1, 4), np.float32))
    assert_allclose(found, [[3, 3, 0, 0, 2]], rtol=1e-6)


@each_dtype
@pytest.mark.parametrize("seed", range(4))
def test_all_modes_and_any_covers_give_the_values_of_the_definition(seed, dtype):
    grower = grower_of(seed, dtype)
    trees = [*map(grower.tree, (1, 2, 5, 9, 24)), grower.symmetric(4)]
    covers = random_covers(trees, grower.random)
    assert_as_defined(game_of(node_of(trees, covers, dtype), dtype), trees, covers, grower.rows(7))


@pytest.mark.parametrize("features", [2, 3, 5, 8, 9, 11, 13])
def test_each_number_of_points_is_exact(features):
    random, tree = np.random.default_rng(features), 1.0
    for feature in [*range(features), *random.integers(features, size=6)]:
        other = stump(int(feature), *random.uniform(-1, 1, 2).round(2), random.normal())
        tree = stump(int(feature), other if random.random() < 0.4 else -0.5, tree, -1)
    covers = random_covers([tree], random, (1, 2, 9))
    x = random.normal(size=(3, features)).astype(np.float32)
    game = game_of(node_of([tree], covers), features=features)
    assert_as_defined(game, [tree], covers, x, range(features))


@pytest.mark.parametrize("depth", [1, 3, 6, 7, 9])
def test_symmetric_trees_with_empty_leaves(depth):
    grower = grower_of(depth, values=np.arange(8, dtype=np.float32), modes=["LEQ", "GT", "EQ"])
    trees = [grower.symmetric(depth)]
    covers = tree_games.counted_covers(trees, grower.rows(20))
    assert_as_defined(game_of(node_of(trees, covers)), trees, covers, grower.rows(3))


@pytest.mark.parametrize("version", [3, 5])
def test_a_background_is_counted_batch_by_batch(version):
    grower = grower_of(version, values=np.array([0, 1, 2, 3, 4, np.nan], np.float32))
    trees, background = [grower.tree(12), grower.tree(3), grower.symmetric(3)], grower.rows(70)
    table = forests.ensemble_model("TreeEnsemble", forests.table_attributes(trees)).graph.node[0]
    game = game_of(node_of(trees) if version == 3 else table)
    assert not game.has_covers
    covers = tree_games.counted_covers(trees, background)
    for kernels in KERNELS:
        counted = np.zeros(game.nodes)
        for batch in (background[:3], background[3:]):
            _native.CoverCounter(game, 0, game.parts, kernels).add([batch], len(batch), counted)
        assert_as_defined(game, trees, covers, background[:2], counted=counted)


def test_several_features_may_be_one_player_and_several_players_one_column():
    grower = grower_of(0, values=np.arange(5, dtype=np.float32))
    trees, players = [grower.tree(20), grower.symmetric(4)], [0, 1, 0, 2]
    covers, x = random_covers(trees, grower.random, (1, 2, 9)), grower.rows(6)
    game = game_of(node_of(trees, covers), players=players, places=[2, 0, 0], width=3)
    each = np.array([by_definition(trees, covers, row, players) for row in x]).T
    expected = np.column_stack([each[1] + each[2], 0 * each[0], each[0], each[3]])
    assert_allclose(contributions(game, x, width=3), expected, rtol=0, atol=2e-6)


def test_one_hot_features_are_players_of_their_own_and_are_read_from_codes():
    """Most thresholds here do not tell hot from cold, and such a split still counts."""
    grower = grower_of(1, values=np.array([-1, 0, 0.5, 1, 2], np.float32))
    trees = [grower.tree(30), grower.symmetric(3)]
    covers, codes = random_covers(trees, grower.random, (1, 2, 9)), np.arange(5, dtype=np.int32)
    columns = _native.Features([(0, 0, [], []), (0, 0, [], [2, 0, 1, 1, 0.5])])
    sources = np.array([(0, 0, 1, 0), (0, 1, 1, 0), (0, 3, 0, 2), (1, np.nan, 0, 0)])
    game = game_of(node_of(trees, covers), columns=columns, sources=sources)
    matrix = np.column_stack([codes == 0, codes == 1, 2 * (codes != 3), [2, 0, 1, 1, 0.5]])
    expected = [by_definition(trees, covers, row, range(4)) for row in matrix]
    assert_allclose(contributions(game, codes[:, None], width=4), expected, rtol=0, atol=2e-6)


def test_each_row_gets_its_own_class_from_scaled_targets():
    grower = grower_of(2, targets=5, values=np.arange(9, dtype=np.float32))
    trees = [grower.tree(40), grower.tree(2), grower.tree(1), grower.symmetric(4)]
    covers, x = random_covers(trees, grower.random), grower.rows(8)
    classes, scales = np.array([0, 0, 33, -1, 1]), np.array([1, 0.5, -2, 1, 0.25])
    game = game_of(node_of(trees, covers), classes=classes.tolist(), scales=scales.tolist())
    own = np.array([33, 0, 1, 1, 0, 33, 2, 40])
    expected = np.zeros((8, 5))
    for row, target in zip(*np.nonzero(own[:, None] == classes), strict=True):
        expected[row] += scales[target] * by_definition(trees, covers, x[row], range(4), target)
    for kernels in KERNELS:
        found = contributions(game, np.tile(x, (9, 1)), np.tile(own, 9), kernels=kernels)
        assert_allclose(found, np.tile(expected, (9, 1)), rtol=0, atol=2e-6)


@functools.cache
def many_parts():
    grower = grower_of(3, targets=3, features=16, values=np.arange(40, dtype=np.float32))
    grower.modes = ["LEQ", "LT", "MEMBER"]
    trees = [grower.tree(leaves) for leaves in (700, *[2, 5, 9, 31] * 12, 700, 90)]
    trees[3:3] = map(grower.symmetric, (3, 6, 7))
    node = node_of(trees, random_covers(trees, grower.random, (0, 1, 2, 9)))
    game = game_of(node, features=16, classes=(0, 1, 2), places=[0, 1] * 8, width=2)
    return game, grower.rows(600), grower.random.choice(3, 600, p=[0.8, 0.195, 0.005])


@pytest.mark.parametrize("kernels", KERNELS)
def test_bits_do_not_depend_on_the_batch_the_threads_or_the_ranges(kernels):
    game, x, classes = many_parts()
    run = functools.partial(contributions, game, kernels=kernels, width=2)
    whole, first = run(x, classes), run(x, 1)
    assert game.parts > 3
    assert_array_equal(run(x, classes, cuts=range(1, game.parts)), whole)
    assert_array_equal(run(x, classes, pool=_native.ThreadPool(3)), whole)
    assert_array_equal(first[classes == 1], whole[classes == 1])
    for rows in [*(slice(7, 7 + n) for n in (1, 4, 5, 8, 9, 16, 17)), slice(None, 100, -3)]:
        assert_array_equal(run(x[rows], 1), first[rows])
        assert_array_equal(run(x[rows], classes[rows].copy()), whole[rows])


@pytest.mark.parametrize(("depth", "features"), [(40, 300), (150, 300), (150, 12)])
@pytest.mark.parametrize("choices", [(2, 2), (1, 2**20), (1, 3, 1000)])
def test_deep_trees_lose_no_digits(depth, features, choices):
    """The first row goes all the way down, where the product of the shares underflows."""
    random, tree = np.random.default_rng(depth), 1.0
    for level, feature in enumerate(random.integers(features, size=depth).tolist()):
        tree = stump(feature, (-1.0) ** level, tree, -level / 64)
    covers = random_covers([tree], random, choices)
    x = np.vstack([np.ones(features), random.normal(size=features)]).astype(np.float32)
    expected = [tree_games.by_leaves(tree, covers, row) for row in x]
    game = game_of(node_of([tree], covers), features=features)
    for kernels in KERNELS:
        assert_allclose(contributions(game, x, kernels=kernels), expected, rtol=0, atol=1e-6)


def test_each_of_many_players_on_one_path_gets_an_equal_part():
    """Only the deepest leaf has a value. Its weight lies at one end of the integral."""
    players, tree = 900, 1.0
    for feature in range(players):
        tree = stump(feature, 0, tree, -1)
    covers = random_covers([tree], np.random.default_rng(0), [2])
    game = game_of(node_of([tree], covers), features=players)
    for kernels in KERNELS:
        found = contributions(game, np.zeros((5, players), np.float32), kernels=kernels)
        assert_allclose(found[:, :-1], 1 / players, rtol=0, atol=1e-7)
        assert_allclose(found.sum(axis=1), 1, rtol=1e-5)


def test_roundings_do_not_pile_up_over_many_trees():
    trees = [stump(0, 0.1, -0.1) for _ in range(3000)]
    covers = random_covers(trees, np.random.default_rng(0), [2])
    found = contributions(game_of(node_of(trees, covers)), np.zeros((1, 4), np.float32))
    assert_allclose(found[0], [300, 0, 0, 0, 0], rtol=2e-6)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e300), (0, 1e-200)])
def test_leaves_of_any_size_keep_their_differences(offset, scale):
    grower = grower_of(4, np.float64, values=np.arange(9.0))
    grower.votes = lambda: [(0, offset + scale * grower.random.uniform(-1, 1))]
    trees = [grower.tree(15), grower.symmetric(3)]
    covers = random_covers(trees, grower.random, (1, 2, 9))
    game = game_of(node_of(trees, covers, np.float64), np.float64)
    assert_as_defined(game, trees, covers, grower.rows(3), tolerance=2e-6 * scale)


def test_a_leaf_that_is_not_a_number_spoils_only_the_rows_that_reach_it():
    trees = [stump(0, 1, 3), stump(1, 0, stump(2, 0, np.nan))]
    nodes = [node for root in trees for node in tree_games.nodes_of(root)]
    covers = dict(zip(nodes, [2, 1, 1, 1, 1, 0, 0, 0], strict=True))
    x = np.array([[0, 0, 1, 0], [0, 1, 1, 0], [1, 1, 0, 0]], np.float32)
    found = contributions(game_of(node_of(trees, covers)), x)
    assert_array_equal(found, [[-1, 0, 0, 0, 2], [np.nan] * 5, [1, 0, 0, 0, 2]])


@pytest.mark.parametrize(
    "covers", [(1, 1, 1), (2, -1, 3), (2, np.nan, 1), (2, 1), (2, 1, 1, 1), ()]
)
def test_covers_that_are_not_real_are_never_used(covers):
    attributes = forests.list_attributes([stump(0, 1, 2)], "target")
    attributes |= {"nodes_hitrates": list(map(float, covers))} if covers else {}
    game = game_of(forests.ensemble_model("TreeEnsembleRegressor", attributes).graph.node[0])
    assert not game.has_covers
    with pytest.raises(ValueError, match="no covers"):
        _native.TreeShap(game, 0, game.parts, None)


def test_trees_that_share_branches_are_refused():
    with pytest.raises(ValueError, match="share nodes"):
        game_of(node_of([grower_of(0, modes=["LEQ"]).shared(40)]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"players": [0, 1, 2]}, "malformed"),
        ({"players": [0, 1, 2, 4]}, "malformed"),
        ({"places": [0, 1, 2, 4]}, "malformed"),
        ({"width": 2**24}, "malformed"),
        ({"classes": []}, "malformed"),
        ({"classes": [0, -2]}, "malformed"),
        ({"classes": [0, 0], "scales": [1]}, "malformed"),
        ({"classes": [0, 0], "scales": [1, np.inf]}, "malformed"),
        ({"classes": [0]}, "a target is out of range"),
        ({"sources": np.zeros((4, 3))}, "malformed"),
        ({"sources": np.full((4, 4), 4.0)}, "no column"),
        ({"sources": np.full((4, 4), np.nan)}, "no such column"),
        ({"sources": np.zeros((3, 4)), "players": [0, 1, 2]}, "no column"),
    ],
)
def test_options_that_do_not_fit_the_trees_are_refused(given, message):
    node = node_of([Branch(3, "LEQ", 0, False, Leaf([(0, 1)]), Leaf([(1, 1)]))])
    assert game_of(node, classes=[0, 1]).parts == 1
    with pytest.raises(ValueError, match=message):
        game_of(node, **{"classes": [0, 1]} | given)


def test_arguments_that_do_not_fit_the_game_are_refused():
    game, covers = game_of(node_of([stump(3, 1, 2)])), np.ones(3)
    shap, counter = _native.TreeShap(game, 0, 1, covers), _native.CoverCounter(game, 0, 1)
    x, totals = np.zeros((2, 4), np.float32), np.zeros((5, 2))
    for message, call, *arguments in [
        ("no such parts", _native.TreeShap, game, 0, 2, covers),
        ("no such parts", _native.CoverCounter, game, 1, 0),
        ("wrong length", _native.TreeShap, game, 0, 1, covers[:2]),
        ("negative", _native.TreeShap, game, 0, 1, -covers),
        ("not finite", _native.TreeShap, game, 0, 1, covers * 1e308),
        ("wrong length", counter.add, [x], 2, np.zeros(4)),
        ("rows", counter.add, [x], 3, covers),
        ("shapes", shap.add, [x], 0, totals[:4], None),
        ("shapes", shap.add, [x], np.zeros(3, np.int64), totals, None),
        ("no such class", shap.add, [x], np.array([0, -1]), totals, None),
        ("rows", shap.add, [x[:1]], 0, totals, None),
        ("does not have", shap.add, [x[:, :3]], 0, totals, None),
    ]:
        with pytest.raises(ValueError, match=message):
            call(*arguments)
    assert not totals.any()


def test_a_cancelled_pool_stops_the_work():
    (game, x, _), pool = many_parts(), _native.ThreadPool(1)
    pool.cancel()
    with pytest.raises(RuntimeError, match="cancelled"):
        contributions(game, x, width=2, pool=pool)
