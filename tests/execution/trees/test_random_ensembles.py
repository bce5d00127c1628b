"""Native trees against ONNX Runtime's own, on seeded random ensembles."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from onnx import numpy_helper

from onnxtransform import OnnxTransformer, _native
from tests import forests
from tests.forests import AGGREGATES, MODES, TRANSFORMS, Grower
from tests.helpers import plain_ort

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore:Column .* has whole numbers")


@pytest.fixture(params=_native.kernel_sets())
def kernels(request, monkeypatch):
    monkeypatch.setattr(_native, "Forest", functools.partial(_native.Forest, kernels=request.param))


def scored(proto, x, **options):
    step = OnnxTransformer(proto, **options).fit(x)
    assert "Trees" in step.plan_.native
    return step


def check(proto, x, atol=0.0):
    """Whole, and in batches so small that trees are walked and not swept."""
    *labels, expected = plain_ort(proto, {"x": x})
    frame = pd.DataFrame(x)
    step = scored(proto, frame)
    for rows in (len(x), 3):
        result = step.transform(frame[:rows])
        for each in labels:
            assert result.pop("label").tolist() == each[:rows].tolist()
        assert set(result.dtypes) == {expected.dtype}
        np.testing.assert_allclose(result, expected[:rows], rtol=10 * atol, atol=atol)


def numbered_leaves(random, values, **options):
    """Each tree has a target of its own, so a result shows every leaf that the row reached."""
    grower, numbers = Grower(random, values, None, **options), itertools.count(1)

    def grow(target, shape, size):
        grower.votes = lambda: [(target, next(numbers))]
        return getattr(grower, shape)(size)

    return grower, grow


SHAPES = {
    "swept": [("tree", n) for n in (2, 3, 9, 17, 33, 65, 129, 256)],
    "walked": [("tree", n) for n in (257, 700, 400, 5)],
    "mixed": [("tree", 30), ("tree", 600), ("symmetric", 9), ("tree", 8)],
    "symmetric": [("symmetric", depth) for depth in range(1, 9)],
}


@DTYPES
@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("operator", ["TreeEnsembleRegressor", "TreeEnsemble"])
@pytest.mark.parametrize("seed", range(2))
def test_every_row_reaches_the_same_leaves(kernels, operator, shapes, dtype, seed):
    random, values = np.random.default_rng(seed), forests.awkward_values(dtype)
    if seed:  # enough thresholds and members for several planes
        values = np.concatenate([values, random.standard_normal(900).astype(dtype)])
    members = np.arange(-40, 40 + 400 * seed, dtype=dtype)
    values = np.concatenate([values, members[:: 8 - 7 * seed]])
    modes = MODES[:4] if shapes == "symmetric" else MODES
    grower, grow = numbered_leaves(
        random, values, features=3, modes=modes, most_members=6 + 30 * seed
    )
    # On Arm, ONNX Runtime takes NaN for the member 0, so that has a test of its own.
    grower.members = members[members != 0] if operator == "TreeEnsemble" else None
    trees = [grow(target, *each) for target, each in enumerate(SHAPES[shapes])]
    if operator == "TreeEnsemble":
        attributes = forests.table_attributes(trees, dtype)
    else:
        attributes = forests.list_attributes(trees, "target", dtype)
    proto = forests.ensemble_model(operator, {**attributes, "n_targets": len(trees)}, dtype, 3)
    check(proto, grower.rows(1500))


@DTYPES
@pytest.mark.parametrize("members", [[0, 3], [0, 300]])
def test_zero_is_a_member_and_nan_is_not(kernels, dtype, members):
    yes, no = (forests.Leaf([(0, weight)]) for weight in (1, 2))
    tree = forests.Branch(0, "MEMBER", members, False, yes, no)
    attributes = {**forests.table_attributes([tree], dtype), "n_targets": 1}
    x = np.tile(np.array([[0], [np.nan], [1]], dtype), (100, 1))
    step = scored(forests.ensemble_model("TreeEnsemble", attributes, dtype, 1), x)
    for rows in (3, 300):
        assert step.transform(x[:rows]).ravel().tolist() == [1, 2, 2] * (rows // 3)


@DTYPES
def test_shared_branches_and_sets_of_fractions_which_onnx_runtime_refuses(kernels, dtype):
    grower, grow = numbered_leaves(np.random.default_rng(0), forests.awkward_values(dtype))
    grower.members = np.array([0.5, 2.25, 31.5, -0.125, np.inf, -np.inf, 1, 0], dtype)
    grower.values = np.concatenate([grower.values, grower.members])
    trees, x = [grow(0, "shared", 12), grow(1, "tree", 50), grow(2, "shared", 1)], grower.rows(300)
    attributes = {**forests.table_attributes(trees, dtype), "n_targets": 3}
    result = scored(forests.ensemble_model("TreeEnsemble", attributes, dtype), x).transform(x)
    assert np.array_equal(result, [forests.slow_sum(trees, row, 3) for row in x])


@DTYPES
@pytest.mark.parametrize("mode", MODES[:6])
@pytest.mark.parametrize("missing", [False, True])
def test_each_comparison_with_each_awkward_value(kernels, mode, missing, dtype):
    values = forests.awkward_values(dtype)
    trees = [
        forests.Branch(0, mode, value, missing, forests.Leaf([(i, 1)]), forests.Leaf([(i, 2)]))
        for i, value in enumerate(values)
    ]
    with np.errstate(all="ignore"):
        x = np.concatenate([values, *(np.nextafter(values, dtype(end)) for end in ("inf", "-inf"))])
    proto = forests.regressor(trees, len(trees), dtype, width=1)
    check(proto, x[:, None])
    alone = scored(proto, x[:, None], batch_size=1).transform(x[:, None])
    assert np.array_equal(alone, plain_ort(proto, {"x": x[:, None]})[0])


def voters(seed, targets, low=-1.0, most=3, dtype=np.float32):
    """Leaves with up to ``most`` votes for any of these targets."""
    random = np.random.default_rng(seed)

    def votes():
        count = random.integers(1, most + 1)
        return [
            (int(random.choice(targets)), dtype(random.uniform(low, 1) / 8)) for _ in range(count)
        ]

    grower = Grower(random, forests.awkward_values(dtype), votes, members=np.arange(-3, 40))
    return grower, [grower.tree(leaves) for leaves in (2, 40, 7, 300)]


@pytest.mark.slow
@DTYPES
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("targets", [1, 7])
def test_regressors(targets, aggregate, transform, dtype):
    low = 0.1 if transform == "PROBIT" else -1
    grower, trees = voters(targets, range(targets), low, dtype=dtype)
    base = np.linspace(0.01, 0.2, targets, dtype=dtype)
    for given in ({}, {"base_values_as_tensor": numpy_helper.from_array(base)}):
        options = {"aggregate_function": aggregate, "post_transform": transform, **given}
        check(forests.regressor(trees, targets, dtype, **options), grower.rows(300), 2e-6)
    grower, trees = voters(targets, range(targets), low, most=1, dtype=dtype)
    attributes = forests.table_attributes(trees, dtype) | {
        "n_targets": targets,
        "aggregate_function": AGGREGATES.index(aggregate),
        "post_transform": TRANSFORMS.index(transform),
    }
    check(forests.ensemble_model("TreeEnsemble", attributes, dtype), grower.rows(300), 2e-6)


def classifier(trees, labels, dtype=np.float32, version=3, **attributes):
    name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    attributes = {name: labels, **forests.list_attributes(trees, "class"), **attributes}
    attributes = {name: value for name, value in attributes.items() if value != []}
    return forests.ensemble_model("TreeEnsembleClassifier", attributes, dtype, version=version)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("labels", [[3, -1, 7, 5, 0, 2], list("bacdéf")])
@pytest.mark.parametrize("base", [[], [0.1, 0, 0.05, 0, 0, 0.02]])
@pytest.mark.parametrize(("dtype", "version"), [(np.float32, 1), (np.float64, 3)])
def test_classifiers(transform, labels, base, dtype, version):
    grower, trees = voters(1, range(6), 0.1 if transform == "PROBIT" else -1)
    proto = classifier(trees, labels, dtype, version, base_values=base, post_transform=transform)
    check(proto, grower.rows(400).astype(dtype), 2e-6)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("base", [[], [0.125], [0.25, -0.0625]])
@pytest.mark.parametrize("low", [0, -1])
@pytest.mark.parametrize("voted", [[0], [1], [0, 1]])
@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]])
def test_binary_special_cases(labels, voted, low, base, transform):
    random = np.random.default_rng(0)

    def votes():
        return [(target, np.float32(random.uniform(low, 1) / 3)) for target in voted]

    grower = Grower(random, forests.awkward_values(np.float32), votes)
    trees = [grower.tree(leaves) for leaves in (9, 20, 5)]
    check(
        classifier(trees, labels, base_values=base, post_transform=transform), grower.rows(99), 1e-6
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_classifier_compares_integers_as_floats(dtype):
    values = np.array([-5, 0, 1, 2, 7, 2**24, 2**24 + 2, 2**30], np.float32)
    random = np.random.default_rng(0)
    grower = Grower(random, values, lambda: [(random.integers(3), random.random())])
    x = random.choice(values, (500, 4)).astype(dtype) + random.integers(-1, 2, (500, 4), dtype)
    check(classifier([grower.tree(30) for _ in range(5)], [0, 1, 2], dtype), x, 1e-6)


def test_weights_and_ids_may_come_in_any_order():
    grower, trees = voters(5, range(4))
    attributes = forests.list_attributes(trees, "target")
    order = grower.random.permutation(len(attributes["target_ids"]))
    for name in ("treeids", "nodeids", "ids", "weights"):
        attributes[f"target_{name}"] = [attributes[f"target_{name}"][i] for i in order]
    last = max(attributes["nodes_nodeids"])
    for name in ("nodes_nodeids", "nodes_truenodeids", "nodes_falsenodeids", "target_nodeids"):
        attributes[name] = [last - each for each in attributes[name]]
    proto = forests.ensemble_model("TreeEnsembleRegressor", {**attributes, "n_targets": 4})
    check(proto, grower.rows(300), 1e-6)


@DTYPES
@pytest.mark.parametrize("leaves", [31, 500])
def test_a_rows_bits_do_not_depend_on_batch_threads_or_instruction_set(leaves, dtype, monkeypatch):
    random = np.random.default_rng(0)

    def votes():
        return [(target, random.standard_normal()) for target in range(3)]

    grower = Grower(random, random.standard_normal(600).astype(dtype), votes, modes=MODES[:4])
    trees = [grower.tree(leaves) for _ in range(9000 // leaves)]
    proto, x = forests.regressor(trees, 3, dtype, post_transform="SOFTMAX"), grower.rows(3001)
    expected, forest = scored(proto, x).transform(x).tobytes(), _native.Forest
    for name in _native.kernel_sets():
        monkeypatch.setattr(_native, "Forest", functools.partial(forest, kernels=name))
        for options in (
            {"batch_size": 2},
            {"batch_size": 257, "threads": 3},
            {"backend": "stream"},
        ):
            step = scored(proto, x, **options)
            assert step.transform(x).tobytes() == expected
        assert step.transform(pd.DataFrame(x)).to_numpy().tobytes() == expected
