"""Text, tokenizers and category tables count against the limit, and ``plan_`` is above the peak."""

import json
import pickle
import random
import re

import numpy as np
import onnx
import pyarrow as pa
import pytest
from onnx import TensorProto, helper

from onnxtransform import MemoryLimitError, OnnxTransformer, Output, Text
from tests import tokenizer_kinds as kinds
from tests.decoders import Decoder
from tests.execution.test_memory_limit import METER
from tests.helpers import identity, model, run_python, save, weights
from tests.tasks.test_entities import PEOPLE, tagger

MEASURE = """
import json, re, warnings
import pandas as pd
from onnxtransform import *
warnings.simplefilter("ignore")
path, limit, rows, options = sys.argv[1:]
table, options = eval(rows), eval(options)
before = start()
try:
    step = OnnxTransformer(path, memory_limit=f"{limit}MiB", threads=2, **options).fit(table)
    result = step.transform(table)
except MemoryLimitError as error:
    found = {"named": int(re.search(r"'(\\d+)MiB'", str(error))[1])}
else:
    found = {"predicted": step.plan_.peak_bytes / 2**20}
print(json.dumps({**found, "peak": peak() - before}))
"""


def measured(path, limit, rows, options="{}"):
    return json.loads(run_python(METER + MEASURE, path, limit, rows, options, timeout=600))


def assert_fits(path, limit, *arguments):
    found = measured(path, limit, *arguments)
    assert found["peak"] <= found["predicted"] <= limit


def assert_refused_for_a_limit_that_holds(path, limit, *arguments):
    found = measured(path, limit, *arguments)
    assert found["peak"] <= limit < found["named"]
    assert_fits(path, found["named"], *arguments)


def bag_of_words(folder, definition=kinds.CUTTABLE["bert"]):
    body = (
        "(int64[N,T] input_ids) => (y) { small = Mod(input_ids, count) y = Gather(table, small) }"
    )
    (folder / "tokenizer.json").write_text(definition, "utf-8")
    return save(model(body, count=64, table=weights(64, 8)), folder / "model.onnx")


def pooled(column="'t'", overflow="auto"):
    source = f"Text({column}, max_length=256, overflow={overflow!r})"
    return f"dict(inputs={source}, outputs=Output('y', pool='mean'))"


MANY = "[f'{i} ' + 'ab cd, é. ' * 20_000 for i in range(%d)]"
ONE = "['a', 'ab cd, é. ' * %d]"
ARROW, OBJECTS = "pa.table({'t': %s})", "pd.DataFrame({'t': %s}, dtype=object)"
VIEWS = "pa.table({'t': pa.array(%s, pa.string_view())})"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (ARROW % (MANY % 300), pooled()),
        (OBJECTS % (MANY % 600), pooled()),
        (VIEWS % (MANY % 600), f"dict({pooled()}, handle_missing='propagate')"),
        (ARROW % (MANY % 100), pooled("['t', 't']")),
        (ARROW % (MANY % 30), pooled(overflow="chunk")),
        (ARROW % (ONE % 10_000_000), pooled()),
        (OBJECTS % (ONE % 700_000), pooled(overflow="chunk")),
        (VIEWS % (ONE % 2_000_000), pooled(overflow="truncate_left")),
    ],
    ids=["many", "objects", "views", "pairs", "chunks", "one", "one in chunks", "its end"],
)  # fmt: skip
def test_long_texts_stay_inside_the_limit(tmp_path, rows, options):
    assert_fits(bag_of_words(tmp_path), 64, rows, options)


@pytest.mark.slow
def test_long_texts_stay_inside_the_limit_with_a_cache(tmp_path):
    options = f"dict({pooled()}, cache={str(tmp_path / 'cache')!r})"
    assert_fits(bag_of_words(tmp_path), 64, ARROW % (MANY % 600), options)


@pytest.mark.slow
def test_entities_of_long_texts_stay_inside_the_limit(tmp_path):
    tagger(tmp_path, PEOPLE, labels=["O", *["B-PER", "B-LOC", "I-LOC"], *map(str, range(60))], length=256)  # fmt: skip
    assert_fits(tmp_path, 64, ARROW % "['a in , ' * 20_000 + 'anna'] * 10")


@pytest.mark.slow
def test_a_text_that_cannot_be_cut_is_refused_before_it_is_tokenized(tmp_path):
    path = bag_of_words(tmp_path, kinds.WHOLE["merges over spaces"])
    assert_refused_for_a_limit_that_holds(path, 64, ARROW % "['a', 'a b ' * 300_000]", pooled())


def large_tokenizer(kind):
    letters = random.Random(0).choices
    words = [*"abcdefgh", *("".join(letters("abcdefgh", k=9)) for _ in range(150_000))]
    if kind == "bpe":
        starts = dict.fromkeys(word[:n] for n in range(2, 10) for word in words[8:35_000])
        return kinds.definition(kinds.bpe("abcdefgh", [(s[:-1], s[-1]) for s in starts]), None)
    if kind == "unigram":
        return kinds.definition(kinds.unigram(words[:50_000]), kinds.metaspace())
    return kinds.bert(words)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["unigram", "wordpiece", "bpe"])
def test_a_large_tokenizer_is_refused_before_it_is_loaded(tmp_path, kind):
    path = bag_of_words(tmp_path, large_tokenizer(kind))
    assert_refused_for_a_limit_that_holds(path, 48, ARROW % "['ab cd']", pooled())


def test_a_pickle_refuses_its_tokenizer_under_a_smaller_limit(tmp_path):
    step = OnnxTransformer(bag_of_words(tmp_path), inputs=Text(0)).fit(["a"])
    step = pickle.loads(pickle.dumps(step)).set_params(memory_limit="20MiB")
    with pytest.raises(MemoryLimitError, match="The tokenizer takes"):
        step.transform(["a"])


def lookup(folder, operator, count, key="category_{}".format):
    """A model whose table has this many strings."""
    keys, domain, shape = [*map(key, range(count))], "ai.onnx.ml", ["N", 1]
    if operator == "LabelEncoder":
        attributes = {"keys_strings": keys, "values_floats": np.arange(1.0, count + 1)}
    elif operator == "OneHotEncoder":
        attributes = {"cats_strings": keys}
    elif operator == "CategoryMapper":
        attributes = {"cats_strings": keys, "cats_int64s": range(count)}
    else:
        lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
        attributes = {"pool_strings": keys, "ngram_counts": [0], "ngram_indexes": range(count)}
        attributes, domain = attributes | lengths, ""
    net = model("(float[N,1] z) => (y) { f = Flatten(z) y = ReduceMax(f, axis) }", axis=[1])
    net.graph.input[0].CopyFrom(helper.make_tensor_value_info("t", TensorProto.STRING, shape))
    net.graph.node.insert(0, helper.make_node(operator, ["t"], ["z"], domain=domain, **attributes))
    onnx.save(net, folder / "model.onnx")
    return folder / "model.onnx"


CATEGORIES = ARROW % "[f'category_{i}' for i in range(200)]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "count", "key"),
    [
        ("LabelEncoder", 200_000, "category_{}"),
        ("LabelEncoder", 100_000, "category_{}"),
        ("LabelEncoder", 200_000, "{:x}"),
        ("LabelEncoder", 50_000, "{:200}"),
        ("LabelEncoder", 1_000_000, "{:x}"),
        ("OneHotEncoder", 200_000, "category_{}"),
        ("CategoryMapper", 200_000, "category_{}"),
        ("TfIdfVectorizer", 200_000, "category_{}"),
    ],
)
def test_a_large_table_is_refused_before_its_memory_is_taken(tmp_path, operator, count, key):
    path = lookup(tmp_path, operator, count, key.format)
    assert_refused_for_a_limit_that_holds(path, 56, CATEGORIES)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [80, 120, 200])
def test_a_table_that_we_compute_counts_while_it_is_computed(tmp_path, limit):
    assert_fits(lookup(tmp_path, "LabelEncoder", 100_000), limit, CATEGORIES)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ort", "stream"])
@pytest.mark.parametrize(("count", "width"), [(200_000, 12), (50_000, 200)])
def test_a_stored_tensor_of_strings_counts(tmp_path, count, width, backend):
    proto = model("(int64[N] t) => (y) { y = Gather(names, t) }")
    names = [f"{i:{width}}".encode() for i in range(count)]
    proto.graph.initializer.append(helper.make_tensor("names", TensorProto.STRING, [count], names))
    path = save(proto, tmp_path / "model.onnx")
    assert_fits(path, 300, ARROW % "[1, 2, 3]", f"dict(backend={backend!r})")


@pytest.mark.slow
def test_the_categories_of_an_input_count(tmp_path):
    options = "dict(inputs=Input('t', categories={'t': [f'category_{i}' for i in range(10**6)]}))"
    path = save(identity("float[N,1]"), tmp_path / "model.onnx")
    assert_refused_for_a_limit_that_holds(path, 64, CATEGORIES, options)


@pytest.mark.slow
def test_the_vocabulary_of_a_dict_vectorizer_counts(tmp_path):
    keys = [f"category_{i}" for i in range(200_000)]
    net = model("(map(string, float) t) => (y) { y = ReduceMax(z, axis) }", axis=[1])
    node = helper.make_node("DictVectorizer", ["t"], ["z"], domain="ai.onnx.ml", string_vocabulary=keys)  # fmt: skip
    net.graph.node.insert(0, node)
    onnx.save(net, tmp_path / "model.onnx")
    rows = "pd.DataFrame({'t': [{'category_1': 1.0}] * 50})"
    assert_refused_for_a_limit_that_holds(tmp_path / "model.onnx", 64, rows)


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize("output", [{"pool": "last", "take": ["a"]}, {"pool": "log_likelihood"}, {"apply": "softmax"}], ids=str)  # fmt: skip
def test_a_decoders_refusal_is_short_and_about_its_own_graph(tmp_path, output, backend):
    path = Decoder(layers=6, vocabulary=20_000).save(tmp_path / "model.onnx")
    (tmp_path / "tokenizer.json").write_text(kinds.CUTTABLE["bert"], "utf-8")
    options = {"inputs": Text("t"), "outputs": Output("logits", **output), "backend": backend}
    with pytest.raises(MemoryLimitError) as caught:
        OnnxTransformer(path, memory_limit="16MiB", **options).fit(pa.table({"t": ["a " * 100]}))
    message, nodes = str(caught.value), onnx.load(path, load_external_data=False).graph.node
    assert len(message) < 500 and "past_key_values" not in message
    (blamed,) = re.findall(r"(?:node|tensor) '(.*?)'", message)
    assert blamed in {name for node in nodes for name in (node.name, *node.output)}
