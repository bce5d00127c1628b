"""How slots and pages are handed out."""

import random

import pytest

from onnxtransform._execution.decoding.native.pages import Cache
from onnxtransform._execution.decoding.native.sequences import Sequences


def sequences_with(pages, slots=16):
    return Sequences(Cache(2, pages, slots, 200), None)


def grow(sequences, slot, tokens):
    if fits := sequences.has_room(slot, tokens):
        sequences.live[slot].length += tokens
    return fits


def test_a_sequence_that_may_not_wait_gets_all_its_pages_or_none():
    sequences = sequences_with(9)
    first, second = (sequences.open(64, 64, None, 0) for _ in range(2))
    assert second is not None
    assert sequences.open(17, 17, None, 0) is None
    sequences.close(first)
    assert sequences.open(80, 80, None, 0) is not None


def test_more_rows_are_live_once_rows_have_ended_early():
    sequences = sequences_with(20)
    slots = [sequences.open(160, 16, None, 0) for _ in range(3)]
    assert slots[2] is None
    for slot in slots[:2]:
        assert grow(sequences, slot, 20)
        sequences.close(slot)
    opened = [sequences.open(160, 16, None, 0) for _ in range(12)]
    assert sum(each is not None for each in opened) == 10


@pytest.mark.parametrize("seed", range(10))
def test_some_sequence_can_always_go_on_and_none_shares_its_own_pages(seed):
    chance, sequences = random.Random(seed), sequences_with(16)
    prefix = sequences.open(21, 21, None, 0)
    grow(sequences, prefix, 21)
    # The short rows come first, so that too many of the long ones are let in.
    waiting, left = [chance.randint(100, 150) for _ in range(12)] + [12] * 8, {}
    waited = False
    while waiting or left:
        while waiting and (slot := sequences.open(150, 10, prefix, 0)) is not None:
            left[slot] = waiting.pop()
        steps = {slot: min(chance.choice([1, 1, 20]), count) for slot, count in left.items()}
        moved = [slot for slot, count in steps.items() if grow(sequences, slot, count)]
        assert moved
        waited |= len(moved) < len(steps)
        own = [page for slot in left for page in sequences.own.table[slot, 1:] if page >= 0]
        assert len({*own, *sequences.own.table[prefix, :2]}) == len(own) + 2
        for slot in moved:
            left[slot] -= steps[slot]
            if not left[slot]:
                sequences.close(slot)
                del left[slot]
    sequences.close(prefix)
    assert waited
    assert sequences.own.free == 16


def test_a_stem_takes_no_more_tokens_and_outlives_its_branches():
    sequences = sequences_with(9)
    stem = sequences.open(40, 40, None, 0)
    grow(sequences, stem, 5)
    sequences.open(5, 5, stem, 0)
    with pytest.raises(ValueError, match="opened for fewer"):
        sequences.has_room(stem, 1)
    with pytest.raises(ValueError, match="closed before"):
        sequences.close(stem)


def test_no_sequence_counts_on_the_pages_of_one_that_may_become_a_stem():
    sequences = sequences_with(8)
    short = sequences.open(64, 1, None, 0)
    sequences.close(short)  # after which sequences are expected not to grow
    sequences.open(80, 80, None, 0)
    assert sequences.open(64, 1, None, 0) is None
    assert sequences.open(48, 1, None, 0) is not None
