"""Blank strings get a code of their own, and a graph's own Unique is kept across batches."""

import numpy as np
import pyarrow as pa
import pytest

from onnxtransform import OnnxTransformer
from tests.helpers import model, plain_ort

TEXTS = ["a", " ", "  ", "\t ", "", " a", "b", "\n", "   "] * 8
SPACES = r"[\\x{9}-\\x{9}\\x{20}-\\x{20}]+"


def both(proto, table, **options):
    ours = OnnxTransformer(proto, **options).fit(table)
    (expected, *_) = plain_ort(proto, {"x": np.array(TEXTS, object)[:, None]})
    np.testing.assert_array_equal(np.asarray(ours.transform(table))[:, :1], expected)
    return str(ours.plan_)


def looking_up(first, second):
    """One lookup is behind two tests of the column, and another has a blank string as a key."""
    return model(f"""
        (string[N, 1] x) => (float[N, 1] y) <string one = {{"1"}}, string two = {{"2"}}> {{
            p = RegexFullMatch<pattern = "{first}">(x)
            u = Where(p, one, x)
            q = RegexFullMatch<pattern = "{second}">(u)
            v = Where(q, two, u)
            a = ai.onnx.ml.LabelEncoder<keys_strings = ["1", "2", "a"], values_floats = [1., 2., 3.]>(v)
            b = ai.onnx.ml.LabelEncoder<keys_strings = [" ", "  "], values_floats = [10., 20.]>(x)
            y = Add(a, b)
        }}""")


@pytest.mark.parametrize("table", [pa.table({"x": TEXTS}), np.array(TEXTS, object)[:, None]])
def test_a_test_for_blank_strings_is_part_of_a_native_lookup(table):
    assert "in ORT" not in both(looking_up(SPACES, SPACES), table)


@pytest.mark.parametrize("other", [r"[\\x{a}-\\x{a}]+", r"[\\x{62}-\\x{62}]+", " +"])
def test_any_other_pattern_is_left_to_onnx_runtime(other):
    assert "in ORT" in both(looking_up(SPACES, other), pa.table({"x": TEXTS}))


def on_distinct(end):
    return model(f"""
        (string[N, 1] x) => (float[N, 1] y) <int64[1] flat = {{-1}}, int64[2] column = {{-1, 1}}> {{
            v = Reshape(x, flat)
            values, firsts, places = Unique(v)
            codes = ai.onnx.ml.LabelEncoder<keys_strings = ["a", " "], values_floats = [1., 2.]>(values)
            spread = Gather(codes, places)
            {end}
            y = Reshape(z, column)
        }}""")


def test_the_nodes_behind_unique_run_once_for_each_distinct_value():
    plan = both(on_distinct("z = Neg(spread)"), pa.table({"x": TEXTS}), batch_size=20)
    assert "for each distinct value" in plan


def test_they_stay_in_place_if_another_node_reads_the_distinct_values():
    end = "again = Gather(codes, places)\n z = Mul(spread, again)"
    plan = both(on_distinct(end), pa.table({"x": TEXTS}), batch_size=20)
    assert "for each distinct value" not in plan
