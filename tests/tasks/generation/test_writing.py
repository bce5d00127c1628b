"""One row's tokens, from logits that are written by hand."""

from collections import Counter

import numpy as np
import pytest

from onnxtransform import ExecutionError
from onnxtransform._tasks.generation.guide import Guide
from onnxtransform._tasks.generation.rules import Rules
from onnxtransform._tasks.generation.sampling import chances
from onnxtransform._tasks.generation.texts import cleaned_up
from onnxtransform._tasks.generation.writing import Writing

END = 0


def write(logits, start=(4,), max_tokens=4, guide=None, source=None, **rules):
    """Give what is written if each pass gives these logits, and the tokens of each pass."""
    found = []
    rules = Rules(max_tokens, (END,), **rules)
    options = {"guide": guide, "source": source, "row": 7, "columns": ["t"]}
    request = Writing(list(start), rules, found.append, **options)
    request.start()
    passes = [list(request.tokens)]
    while passes[-1]:
        own = np.array([logits], np.float32)
        passes.append(request.advance(own if request.among is None else own[:, request.among]))
    request.finish()
    return found[0], passes[:-1]


@pytest.mark.parametrize(
    ("logits", "rules", "tokens", "complete"),
    [
        ([0, 2, 2, 1, 0], {}, [1, 1, 1, 1], False),
        ([3, 3, 2, 1, 0], {}, [], True),
        ([1.5, 4, 3, 0, 9], {"repetition_penalty": 10}, [1, 2], True),
        ([-3, -1, -2, -9, -9], {"repetition_penalty": 4}, [1, 2], True),
        ([0, 3, 2, 1, 0], {"no_repeat_ngram_size": 1}, [1, 2, 3], True),
        ([0, 3, 2, 1, 0], {"no_repeat_ngram_size": 2}, [1, 1, 2, 1], False),
        ([0, 3, 2, 1, 0], {"bad_words": ((1,), (2, 2))}, [2, 3, 2, 3], False),
        ([3, 2, 0, 0, 0], {"bad_words": ((END,),)}, [], True),
        ([3, 2, 0, 0, 0], {"min_length": 3}, [1, 1], True),
        ([3, 2, 0, 0, 0], {"min_new_tokens": 3}, [1, 1, 1], True),
        ([3, 2, 0, 0, 0], {"forced_first": 3}, [3], True),
        ([3, 2, 0, 0, 0], {"forced_first": 3, "start": (4, 4)}, [], True),
        ([3, 2, 0, 0, 0], {"suppressed_first": (END,)}, [1], True),
        ([3, 2, 0, 0, 0], {"suppressed_first": (END,), "forced_first": 3}, [3, 1], True),
        ([0, 3, 2, 0, 0], {"suppressed": (1, 99)}, [2, 2, 2, 2], False),
        ([0, 3, 2, 0, 0], {"encoder_no_repeat_ngram_size": 1, "start": (1, 4)}, [2] * 4, False),
        ([0, 3, 2, 0, 0], {"forced_last": END}, [1, 1, 1], False),
        (
            [0, 3, 2, 1, 0],
            {"encoder_no_repeat_ngram_size": 2, "source": {"input_ids": np.array([4, 1, 1])}},
            [2, 1, 2, 1],
            False,
        ),
    ],
)
def test_the_rules_decide_the_tokens(logits, rules, tokens, complete):
    assert write(logits, **rules)[0][:2] == (tokens, complete)


class Form(Guide):
    """Wants 3, 3, then 1 or 2, then any but 4, and then 3."""

    step = 0

    def forced(self):
        return {0: [3, 3], 2: [3]}.get(self.step, [])

    def allowed(self):
        return np.array([1, 2]) if self.step == 0 else None

    def change(self, logits):
        logits[4] = -np.inf

    def accept(self, token):
        self.step += 1

    @property
    def done(self):
        return self.step == 2


@pytest.mark.parametrize("penalty", [1, 1.01])
@pytest.mark.parametrize(("max_tokens", "complete"), [(5, True), (4, False)])
def test_forced_tokens_are_prefill_and_the_last_take_no_pass(penalty, max_tokens, complete):
    written, passes = write([0, 1, 2, 3, 9], (4,), max_tokens, Form, repetition_penalty=penalty)
    assert written[:2] == ([3, 3, 2, 3, 3][:max_tokens], complete)
    assert passes == [[4, 3, 3], [2]]


def test_forced_tokens_beyond_max_tokens_are_never_run():
    written, passes = write([0, 1, 2, 3, 9], max_tokens=1, guide=Form)
    assert written[:2] == ([3], False) and not passes


@pytest.mark.parametrize(
    ("rules", "weights"),
    [
        ({"temperature": 1}, [1, 2, 3, 4]),
        ({"temperature": 0.5}, [1, 4, 9, 16]),
        ({"temperature": 1, "top_k": 2}, [0, 0, 3, 4]),
        ({"temperature": 1, "top_p": 0.8}, [0, 2, 3, 4]),
        ({"temperature": 1, "top_p": 0}, [0, 0, 0, 4]),
        ({"temperature": 1, "min_p": 0.6}, [0, 0, 3, 4]),
        ({"temperature": 1e-300}, [0, 0, 0, 4]),
    ],
)
def test_tokens_are_drawn_by_their_chances(rules, weights):
    drawn = Counter(write([-np.inf, *np.log([1, 2, 3, 4])], max_tokens=1500, **rules)[0].tokens)
    assert set(drawn) == {token for token, weight in enumerate(weights, 1) if weight}
    shares = [drawn[token] / 1500 for token in range(1, 5)]
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.04)


@pytest.mark.parametrize("size", [7, 100, 1000])
@pytest.mark.parametrize("top_k", [1, 3, 50])
def test_top_k_keeps_the_largest_finite_logits_with_their_ties(size, top_k):
    random = np.random.default_rng(size)
    for forbidden in (0, 0.5, 0.99):
        logits = random.integers(0, size // 2, size).astype(np.float32) / size
        logits[:-1][random.random(size - 1) < forbidden] = -np.inf
        expected = np.isfinite(logits) & (logits >= np.sort(logits)[-top_k:][0])
        places, _ = chances(logits, Rules(1, temperature=1, top_k=top_k))
        assert places.tolist() == np.flatnonzero(expected).tolist()


def test_top_p_parts_equal_logits():
    places, _ = chances(np.zeros(4, np.float32), Rules(1, temperature=1, top_p=0.4))
    assert places.tolist() == [2, 3]


def test_the_random_numbers_come_from_the_seed_and_the_rows_own_tokens():
    def drawn(**options):
        return tuple(
            write([-np.inf, 0, 0, 0, 0], max_tokens=20, temperature=1, **options)[0].tokens
        )

    others = drawn(seed=1), drawn(start=(3,)), drawn(source={"input_ids": np.array([1])})
    assert drawn() == drawn() and len({drawn(), *others}) == 4


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_logit_that_is_no_number_is_an_error_with_its_row(temperature):
    with pytest.raises(ExecutionError, match="is nan after 0 new tokens for column 't' in row 7"):
        write([1, np.nan, 2], temperature=temperature)


def test_spaces_are_cleaned_up():
    assert cleaned_up("I do n't know , he 's a ' b . Ok ?") == "I don't know, he's a'b. Ok?"
