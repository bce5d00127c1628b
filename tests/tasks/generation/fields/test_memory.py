"""The estimates of the grammar's memory are above its peak RSS, for a vocabulary of a real size."""

import json
import random
import string

import pytest

from tests import tokenizer_kinds as kinds
from tests.execution.test_memory_limit import METER
from tests.helpers import run_python

pytestmark = pytest.mark.slow
ROWS, MAX_TOKENS = 8, 128
MEASURE = """
import json
from pathlib import Path
from onnxtransform._inputs.text.configuration.files import read_tokenizer
from onnxtransform._inputs.text.vocabulary import shared_vocabulary
from onnxtransform._tasks.generation.fields import memory
from onnxtransform._tasks.generation.fields.guides import Guides
from onnxtransform._tasks.generation.fields.schema import describe

path, field, (rows, most) = Path(sys.argv[1]), json.loads(sys.argv[2]), map(int, sys.argv[3:])
vocabulary = shared_vocabulary({}, read_tokenizer(path, None, None, lambda _: None))
size, random = vocabulary.size, np.random.default_rng(0)
vocabulary.encode("a")

def write(guides):
    guide, count = guides.start(), 0
    while (count := count + len(guide.forced()) + 1) < most and not guide.done:
        if (allowed := guide.allowed()) is None:
            guide.change(logits := np.zeros(size, np.float32))
            allowed = np.flatnonzero(logits == 0)
        guide.accept(int(random.choice(allowed)))
    return guide

before = start()
description = describe({"properties": {"x": field}, "required": ["x"]})
guides = Guides(description, vocabulary, size, (), most)
shared = (peak() - before) * 2**20 / memory.shared_bytes(description, size)
before = start()
live = [write(guides) for _ in range(rows)]
row = (peak() - before) * 2**20 / rows / memory.row_bytes(description, size, most)
print(json.dumps([shared, row, any(each.fault for each in live)]))
"""
LETTERS = random.Random(0).choices
WORDS = ["".join(LETTERS(string.ascii_lowercase, k=7)) for _ in range(10_000)]
NUMBERS = {"i": {"type": "integer"}, "f": {"type": "number"}, "p": {"type": "number", "minimum": 0.25}}  # fmt: skip
FIELDS = {
    "length": {"type": "string", "minLength": 600, "maxLength": 600},
    "letters": {"type": "string", "pattern": r"^\p{L}[\p{L} ]*$", "maxLength": 200},
    "endless states": {"type": "string", "pattern": r"\p{Ll}.{30}\p{Lu}"},
    "choices": {"type": "array", "items": {"enum": WORDS[:1500]}, "minItems": 50},
    "numbers": {"type": "array", "minItems": 9, "items": {"properties": NUMBERS, "required": [*NUMBERS]}},
    "multiples": {"type": "array", "items": {"type": "integer", "multipleOf": 997}, "minItems": 9},
}  # fmt: skip


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    words = [*WORDS, *map(str, range(100, 1000))]
    starts = dict.fromkeys(word[:n] for n in range(2, 8) for word in words)
    model = kinds.bpe(kinds.byte_alphabet(), [(each[:-1], each[-1]) for each in starts])
    definition = json.loads(kinds.definition(model, kinds.byte_level()))
    path = tmp_path_factory.mktemp("large") / "tokenizer.json"
    path.write_text(json.dumps({**definition, "decoder": kinds.byte_level()}), "utf-8")
    return path


@pytest.mark.parametrize("name", FIELDS)
def test_the_peak_is_below_the_estimate(tokenizer, name):
    found = run_python(METER + MEASURE, tokenizer, json.dumps(FIELDS[name]), ROWS, MAX_TOKENS)
    shared, row, gave_up = json.loads(found)
    assert max(shared, row) <= 1
    assert not gave_up or name == "endless states"
