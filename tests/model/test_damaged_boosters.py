"""A booster's file that is damaged, or of a form that cannot be read, says why."""

import functools
import json
import re
import struct

import pytest

from onnxtransform import ModelError, describe
from tests.boosters import customers, saved, train_lightgbm, train_xgboost

X, Y = customers()
LIGHTGBM, XGBOOST = train_lightgbm(X, Y, 2), train_xgboost(X, Y, 2)
MODEL = "learner/gradient_booster/model"


def assert_refused(data, cause):
    with pytest.raises(ModelError, match=cause):
        describe(data)


@pytest.mark.parametrize("data", [saved(LIGHTGBM), saved(XGBOOST), saved(XGBOOST, "ubj")], ids=len)
def test_a_file_that_is_cut_anywhere_is_refused(data):
    # Up to there, it is a whole file as LightGBM's own program writes it.
    whole = data.find(b"end of parameters") + len(b"end of parameters")
    for size in [*range(30, len(data) - 1, 97), len(data) - 2]:
        if not whole <= size <= whole + 2:
            assert_refused(data[:size], "truncated")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("left_child", "0 0 0 0 0 0 0", "a cycle"),
        ("left_child", "7 1 1 1 1 1 1", "left_child has 7, which is out of the range"),
        ("right_child", "-9 1 1 1 1 1 1", "right_child has -9"),
        ("split_feature", "5 0 0 0 0 0 0", "split_feature has 5"),
        ("num_leaves", "2000000000", "leaf_value has 8 entries in place of 2,000,000,000"),
        ("max_feature_idx", "9" * 30, "max_feature_idx has 1e"),
        ("num_tree_per_iteration", "1000000", "num_tree_per_iteration has 1000000"),
        ("leaf_value", "nan 0 0 0 0 0 0 0", "not a number"),
        ("threshold", "a b c d e f g", "threshold is not a list of numbers"),
        ("cat_boundaries", "0 99", "cat_boundaries"),
        ("tree_sizes", "1 2 3", "lacks some"),
        ("objective", "magic", "the objective 'magic'"),
        ("version", "v5", "the version 'v5'"),
        ("shrinkage", "1\nnovelty=1", "the key 'novelty'"),
        ("is_linear", "1", "linear_tree"),
    ],
)
def test_a_damaged_line_of_lightgbm_is_named(key, value, cause):
    text = re.sub(f"(?m)^{key}=.*", f"{key}={value}", saved(LIGHTGBM).decode(), count=1)
    assert_refused(text.encode(), cause)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (f"{MODEL}/trees/0/left_children/1", 0, "a cycle"),
        (f"{MODEL}/trees/0/right_children/0", -1, "lacks a child"),
        (f"{MODEL}/trees/0/right_children/0", 999, "right_children has 999"),
        (f"{MODEL}/trees/0/split_indices/0", 5, "split_indices has 5"),
        (f"{MODEL}/trees/0/tree_param/num_nodes", "2000000000", "in place of 2,000,000,000"),
        (f"{MODEL}/trees/0/categories_sizes/0", 10**9, "categories_sizes has 1000000000"),
        (f"{MODEL}/trees/0/novelty", 1, "the key 'novelty'"),
        (f"{MODEL}/trees/1/id", 0, "has the id 0"),
        (f"{MODEL}/trees", [], "0 trees in place of 2"),
        (f"{MODEL}/tree_info/0", 1, "tree_info has 1"),
        ("learner/learner_model_param/num_class", "2000000000", "num_class has 2000000000"),
        ("learner/objective/name", "reg:magic", "the objective 'reg:magic'"),
        ("learner/gradient_booster/name", "gblinear", "its booster is 'gblinear'"),
        ("learner/attributes/scikit_learn", '{"missing": -999}', "missing=-999"),
        ("learner/feature_names/0", "age", "a name of their own"),
    ],
)
def test_a_damaged_entry_of_xgboost_is_named(path, value, cause):
    document = json.loads(saved(XGBOOST))
    *outer, last = (int(key) if key.isdigit() else key for key in path.split("/"))
    functools.reduce(lambda part, key: part[key], outer, document)[last] = value
    assert_refused(json.dumps(document).encode(), cause)


def test_huge_counts_and_deep_nesting_are_refused():
    key = b"{i\x07learner"
    assert_refused(key + b"[$d#L" + struct.pack(">q", 2**60), "a count that is too large")
    assert_refused(key + b"[#L" + struct.pack(">q", 2**40) + b"Z", "a count that is too large")
    assert_refused(key + b"[$Z#i\x01", "a typed array without a type of number")
    assert_refused(key + b"[" * 100_000, "nested more than 32 deep")
    assert_refused(b'{"learner":' + b"[" * 1_000_000, "nested too deeply")


def test_a_tree_that_would_overflow_the_stack_of_onnx_runtime_is_refused():
    text = saved(LIGHTGBM).decode()
    count = int(re.search(r"num_cat=(\d+)", text)[1])
    ends = " ".join(str(400 * number) for number in range(count + 1))
    words = " ".join([str(2**32 - 1)] * 400 * count)
    sets = f"cat_boundaries={ends}\ncat_threshold={words}"
    text = re.sub("cat_boundaries=.*\ncat_threshold=.*", sets, text, count=1)
    assert_refused(text.encode(), "a path of more than 8,000")


def test_the_forms_that_cannot_be_read_are_named(tmp_path):
    assert_refused(json.dumps(LIGHTGBM.dump_model()).encode(), "LightGBM's dump_model")
    for form in ("json", "text"):
        XGBOOST.dump_model(tmp_path / "dump.txt", dump_format=form)
        assert_refused(tmp_path / "dump.txt", "XGBoost's dump_model")
    names = b"".join(struct.pack("<Q", len(n)) + n for n in (b"binary:logistic", b"gbtree"))
    for start in (b"", b"binf"):
        assert_refused(start + struct.pack("<fI128x", 0.5, 4) + names, "old binary format")
    assert_refused(b'{"model_type": "bert"}', "it is JSON, but not")
