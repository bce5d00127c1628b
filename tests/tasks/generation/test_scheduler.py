"""The scheduler, on a session that checks the contract and whose logits are its tokens."""

import itertools
import random

import numpy as np
import pytest

from onnxtransform._execution.decoding.native.pages import PAGE_TOKENS, Cache, pages_for
from onnxtransform._execution.decoding.native.sequences import Sequences
from onnxtransform._tasks.candidates.continuations import Continuations, Prompted
from onnxtransform._tasks.generation.request import Request
from onnxtransform._tasks.generation.scheduler import run


def logit(tokens):
    return hash(tuple(tokens)) % 1000


class Session:
    def __init__(self, places, pass_tokens, stalls=False):
        self.places, self.pass_tokens, self.stalls = places, pass_tokens, stalls
        self.live, self.passes, self.numbers = {}, [], itertools.count()

    def open(self, tokens, *, after=None, source=None, least=None):
        if len(self.live) == self.places:
            return None
        held = [] if after is None else list(self.live[after][0])
        self.live[number := next(self.numbers)] = held, len(held) + tokens, after
        return number

    def has_room(self, sequence, tokens):
        self.asked = getattr(self, "asked", 0) + 1
        return not (self.stalls and self.asked > 1 and (sequence + len(self.passes)) % 3 == 0)

    def step(self, chunks):
        self.asked = 0
        self.passes.append([len(chunk.tokens) for chunk in chunks])
        assert all(self.passes[-1]) and 0 < sum(self.passes[-1]) <= (self.pass_tokens or np.inf)
        found = []
        for chunk in chunks:
            held, most, _ = self.live[chunk.sequence]
            assert all(after != chunk.sequence for *_, after in self.live.values())
            held += chunk.tokens
            assert len(held) <= most and chunk.logits <= len(chunk.tokens)
            ends = range(len(held) - chunk.logits + 1, len(held) + 1)
            found.append(np.array([[logit(held[:end])] for end in ends], np.float32).reshape(-1, 1))
        return found

    def close(self, sequence):
        assert all(after != sequence for *_, after in self.live.values())
        del self.live[sequence]


class Counting(Request):
    """Continues with its own logit, ``room`` times."""

    def __init__(self, tokens, room, following=(), logits=1, branch_room=0):
        self.tokens, self.room, self.logits, self.branch_room = tokens, room, logits, branch_room
        self.following, self.seen, self.finished = following, [], 0

    def advance(self, logits):
        self.seen += logits[:, 0].astype(int).tolist()
        return self.seen[-1:] if len(self.seen) <= self.room else None

    def finish(self):
        self.finished += 1
        return self.following


def alone(tokens, room):
    tokens = list(tokens)
    for _ in range(room + 1):
        tokens.append(logit(tokens))
    return tokens[-room - 1 :]


@pytest.mark.parametrize("seed", range(40))
def test_each_request_gets_the_logits_of_its_own_tokens_however_it_is_batched(seed):
    draw = random.Random(seed)
    shared = [7] * draw.choice([0, 1, 9])
    session = Session(draw.randint(2, 9), draw.choice([None, 1, 4, 50]), stalls=seed % 2)
    asked = [
        Counting([*shared, *draw.choices(range(9), k=draw.randint(1, 12))], draw.randint(0, 6))
        for _ in range(15)
    ]
    asked[3].following = asked[10:]
    run(session, asked[:10], shared, draw.choice([None, 1, 3]))
    assert [each.seen for each in asked] == [alone(each.tokens, each.room) for each in asked]
    assert {each.finished for each in asked} == {1} and not session.live
    own = sum(len(each.tokens) - len(shared) + each.room for each in asked)
    assert sum(map(sum, session.passes)) == len(shared) + own


@pytest.mark.parametrize("places", [3, 4, 7])
@pytest.mark.parametrize("pass_tokens", [None, 2, 50])
def test_branches_continue_their_stem_and_always_find_a_place(places, pass_tokens):
    def branches():
        return [Counting([1, 2, n, 4, 5], 0, logits=3) for n in range(3)]

    stems = [Counting([7, 7, row], 0, branches(), branch_room=5) for row in range(6)]
    run(session := Session(places, pass_tokens), stems, [7, 7])
    for stem in stems:
        for branch in stem.following:
            assert branch.seen == [logit(stem.tokens + branch.tokens[:end]) for end in (3, 4, 5)]
    assert not session.live


class PagedSession:
    """Has only the pages for so many of the longest rows, each with one branch."""

    def __init__(self, rows, slots, shared, own, branch, pass_tokens):
        row = pages_for(shared % PAGE_TOKENS + own) + pages_for(PAGE_TOKENS - 1 + branch)
        cache = Cache(
            1, pages_for(shared) + rows * row, slots + bool(shared), shared + own + branch
        )
        self.sequences, self.pass_tokens = Sequences(cache, None), pass_tokens
        self.has_room, self.close = self.sequences.has_room, self.sequences.close

    def open(self, tokens, *, after=None, source=None, least=None):
        return self.sequences.open(tokens, least or tokens, after, 0)

    def step(self, chunks):
        for chunk in chunks:
            assert chunk.logits <= len(chunk.tokens)
            self.sequences.live[chunk.sequence].length += len(chunk.tokens)
        return [np.zeros((chunk.logits, 6), np.float32) for chunk in chunks]


def assert_all_end(candidates, prompts, shared, rows, pass_tokens):
    tree = Continuations([[first] * length for first, length in enumerate(candidates)])
    session = PagedSession(rows, 8, shared, max(prompts), tree.longest_branch, pass_tokens)
    totals = []
    requests = [Prompted([0] * (shared + own), None, tree, totals.append) for own in prompts]
    run(session, requests, [0] * shared)
    np.testing.assert_allclose(totals, [np.multiply(candidates, -np.log(6))] * len(prompts))
    assert not session.sequences.live


def test_a_long_branch_never_waits_for_the_pages_of_a_stem():
    assert_all_end([2, 3, 31, 5, 11], [70, 10, 12, 10, 89, 35, 14, 28], 0, 1, 256)


def test_candidates_always_end_where_pages_are_few_and_passes_short():
    for draw in map(random.Random, range(20)):
        lengths = draw.choices(range(2, 40), k=4), draw.choices(range(1, 100), k=6)
        assert_all_end(*lengths, draw.randint(0, 20), draw.randint(1, 2), draw.choice([3, 16]))


def test_a_finished_rows_place_is_refilled_and_its_prefill_shares_a_pass_with_decoding():
    session, counts = Session(2, 8), []
    requests = [Counting([1, 2], 3), Counting([3], 0), Counting([4] * 9, 1)]
    run(session, requests, tick=counts.append)
    assert session.passes == [[2, 1], [1, 7], [1, 2], [1, 1]]
    assert counts == [2, 1, 2, 2]


def test_requests_are_taken_only_as_there_is_room_for_them():
    session, passes_before = Session(2, None), []

    def requests():
        for row in range(8):
            passes_before.append(len(session.passes))
            yield Counting([row], 1)

    run(session, requests())
    assert passes_before == [0, 0, 0, 2, 2, 4, 4, 6]
