"""Cross-attention, two towers and several layer steps, against plain ONNX Runtime."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from onnxtransform import ExecutionError, Input, OnnxTransformer
from onnxtransform._execution.transformer import step as layers
from tests.encoders import DEPTH, HEADS, VOCABULARY, WIDTH
from tests.execution.rules.test_layers import assert_rows_close, is_all_native, layout_of
from tests.helpers import assert_close, plain_ort, rows_of
from tests.sequence_pairs import (
    QUERIES,
    CachedDecoder,
    Classifier,
    Decoder,
    Detector,
    Interrupted,
    Pair,
    Towers,
)

FORMS = ["written out", "Attention", "ms.MultiHeadAttention"]


def ids_of(*lengths):
    return [np.random.default_rng(n).integers(VOCABULARY, size=n) for n in lengths]


RAGGED = {"source": ids_of(9, 40, 1, 17, 2), "target": ids_of(3, 1, 20, 17, 35)}
# The padded lengths agree, so only the graph tells which mask belongs to which tokens.
CROSSED = {"source": ids_of(9, 4, 1), "target": ids_of(3, 9, 8)}


def scored(proto, cells, **options):
    cells = {each.name: cells[each.name] for each in proto.graph.input if each.name in cells}
    table = pa.table({name: [x.tolist() for x in column] for name, column in cells.items()})
    inputs = {name: Input(name, pad=0, mask=f"{name}_mask") for name in cells}
    options = {"backend": "stream", "layout": "nested", "threads": 1, **options}
    step = OnnxTransformer(proto, inputs=inputs, **options).fit(table)
    return step, [np.ravel(cell) for cell in step.transform(table)[0].to_pylist()]


def alone(proto, cells):
    results = []
    for row in zip(*cells.values(), strict=True):
        feeds = {name: cell[None] for name, cell in zip(cells, row, strict=True)}
        feeds |= {f"{name}_mask": np.ones(x.shape[:2], int) for name, x in feeds.items()}
        results.append(plain_ort(proto, {x.name: feeds[x.name] for x in proto.graph.input})[0][0])
    return [*map(np.ravel, results)]


@pytest.fixture
def computed(monkeypatch):
    """The rows that each level had in the last run of a program."""
    counts = []

    class Counting(layers.Arena):
        def fill(self, memory):
            counts[:] = [int(starts[-1]) for starts in self.starts]
            super().fill(memory)

    monkeypatch.setattr(layers, "Arena", Counting)
    return counts


def tokens(cells):
    return sorted(sum(map(len, column)) for column in cells.values())


def at_largest_target(add, c, x):
    return by_batch(add, c, x, add("ArgMax", "target", axis=1, keepdims=0))


@pytest.mark.parametrize("form", FORMS)
def test_an_encoder_and_a_decoder_are_one_step(form):
    proto = Pair(attention=form, layers=1).model()
    step, results = scored(proto, RAGGED)
    assert is_all_native(step)
    assert_rows_close(results, alone(proto, RAGGED))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cells", [RAGGED, CROSSED], ids=["ragged", "crossed"])
def test_each_side_loses_its_own_padding(form, cells, computed):
    proto = Pair(attention=form, layers=1).model(at_largest_target)
    _, results = scored(proto, cells)
    assert sorted(computed[1:]) == tokens(cells)
    assert_rows_close(results, alone(proto, cells))


def test_padding_that_cross_attention_sees_is_never_left_out():
    proto = Pair(hides_source=False, layers=1).model(at_largest_target)
    assert_rows_close(scored(proto, RAGGED)[1], alone(proto, RAGGED))


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS[:2])
def test_causal_cross_attention_counts_from_the_first_tokens(form):
    proto = Pair(attention=form, causal_across=True, layers=1).model()
    step, results = scored(proto, RAGGED)
    assert is_all_native(step)
    assert_rows_close(results, alone(proto, RAGGED))


def test_two_towers_are_one_step(computed):
    proto = Towers(layers=1).model()
    step, results = scored(proto, RAGGED)
    assert is_all_native(step)
    assert sorted(computed[1:]) == tokens(RAGGED)
    assert_rows_close(results, alone(proto, RAGGED))


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, "34MiB"])
def test_layers_before_and_after_a_node_that_is_not_native(limit):
    proto = Interrupted(layers=2).model()
    step, results = scored(proto, RAGGED, memory_limit=limit)
    assert step.plan_.native == {"Layers": 2, "MatMul": 32, "Attention": 6}
    assert step.plan_.not_native.operator == "Softsign"
    assert_rows_close(results, alone(proto, RAGGED))


@pytest.mark.slow
@pytest.mark.parametrize(("least", "steps"), [(0, 2), (20_000, 1)])
def test_resident_steps_stay_only_where_each_is_large_enough(least, steps, monkeypatch):
    monkeypatch.setattr(layers, "_SMALLEST_WINNING_ELEMENTS", least)
    proto = Interrupted(layers=1).model()
    step, results = scored(proto, RAGGED, backend="auto")
    assert (step.backend_, step.plan_.native["Layers"]) == ("ort", steps)
    assert_rows_close(results, alone(proto, RAGGED))


def test_learned_queries_with_added_positions(computed):
    proto = Detector().model()
    step, results = scored(proto, RAGGED)
    assert is_all_native(step)
    assert sorted(computed[1:]) == [5 * QUERIES, sum(map(len, RAGGED["source"]))]
    assert_rows_close(results, alone(proto, RAGGED))


@pytest.mark.slow
def test_a_decoder_on_ragged_vectors(computed):
    cells = {**RAGGED, "source": [rows_of(len(x), WIDTH) for x in RAGGED["source"]]}
    proto = Decoder(layers=1).model(at_largest_target)
    step, results = scored(proto, cells)
    assert is_all_native(step)
    assert sorted(computed[1:]) == tokens(cells)
    assert_rows_close(results, alone(proto, cells))


def fed_whole(proto, feeds):
    table = pa.table({n: pa.FixedShapeTensorArray.from_numpy_ndarray(x) for n, x in feeds.items()})
    step = OnnxTransformer(proto, backend="stream", layout="nested").fit(table)
    return step, np.array(step.transform(table)[0].to_pylist())


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_keys_and_values_that_are_inputs(form):
    proto, seen = CachedDecoder(attention=form, layers=1).model(), rows_of(3, 6) > -0.5
    feeds = {"source": rows_of(3, HEADS, 6, DEPTH), "source_mask": seen.astype(int)}
    feeds |= {"target": np.arange(12).reshape(3, 4), "target_mask": np.ones((3, 4), int)}
    step, results = fed_whole(proto, feeds)
    assert is_all_native(step)
    assert_close(results.reshape(3, 4, -1), plain_ort(proto, feeds)[0], 1e-5)


def test_a_mask_of_another_length_than_its_keys_is_an_error():
    feeds = {"source": np.ones((3, 6), int), "source_mask": np.ones((3, 4), int)}
    feeds |= {"target": np.ones((3, 4), int), "target_mask": np.ones((3, 4), int)}
    with pytest.raises(ExecutionError, match="does not fit 6 queries and 6 keys"):
        fed_whole(Pair(layers=1).model(), feeds)


@pytest.mark.slow
def test_a_rows_bits_do_not_depend_on_its_batch():
    proto = Pair(layers=1).model(at_largest_target)
    together, apart = (scored(proto, RAGGED, batch_size=size)[1] for size in (5, 1))
    assert all(map(np.array_equal, together, apart))


@pytest.mark.slow
def test_ids_that_are_shifted_by_a_scatter_need_no_session():
    class Shifted(Classifier):
        def embedded(self, side):
            add, c, ids = self.add, self.constant, self.input(side, "source tokens")
            minus_ones = add(
                "Sub", add("Mul", add("Slice", ids, c([0]), c([1]), c([1])), c(0)), c(1)
            )
            changed = add("ScatterElements", ids, add("Add", minus_ones, c(1)), minus_ones, axis=1)
            return self._norm(add("Gather", self.table, changed))

    proto = Shifted(layers=1).model()
    step, results = scored(proto, RAGGED)
    assert is_all_native(step)
    assert_rows_close(results, alone(proto, RAGGED))


def by_elements(add, c, x, chosen):
    repeated = add("Expand", add("Unsqueeze", chosen, c([1, 2])), c([1, 1, WIDTH]))
    return add("Gather", add("GatherElements", x, repeated, axis=1), c(0), axis=1)


def row_numbers(add, c, x):
    return add("Range", c(0), add("Gather", add("Shape", x), c(0)), c(1))


def by_pairs(add, c, x, chosen):
    pairs = (add("Unsqueeze", each, c([-1])) for each in (row_numbers(add, c, x), chosen))
    return add("GatherND", x, add("Concat", *pairs, axis=-1))


def by_batch(add, c, x, chosen):
    return add("GatherND", x, add("Unsqueeze", chosen, c([1])), batch_dims=1)


def from_all_tokens(add, c, x, chosen):
    firsts = add("Mul", row_numbers(add, c, x), add("Gather", add("Shape", x), c(1)))
    return add("Gather", add("Flatten", x, axis=2), add("Add", chosen, firsts))


@pytest.mark.parametrize("pick", [by_elements, by_pairs, by_batch, from_all_tokens])
def test_only_the_token_that_the_graph_picks_passes_the_last_layer(pick, computed):
    def end(add, c, x):
        return pick(add, c, x, add("ArgMax", "source", axis=1, keepdims=0))

    proto = Classifier(layers=1).model(end)
    step, results = scored(proto, RAGGED)
    assert computed[1:] == [sum(map(len, RAGGED["source"]))] * 2
    per_token = Counter(each.per_token for each in layout_of(step).computed if each.linear)
    assert per_token == {True: 6 + 4, False: 6}, "the encoder, and two keys and values"
    assert_rows_close(results, alone(proto, RAGGED))


@pytest.mark.slow
def test_elements_from_several_tokens_are_no_pick():
    def end(add, c, x):
        first = add("Mul", add("Slice", "target", c([0]), c([1]), c([1])), c(0))
        mixed = add("Add", add("Unsqueeze", first, c([2])), c(-(np.arange(WIDTH) % 2)))
        return add("GatherElements", x, mixed, axis=1)

    proto = Pair(layers=1).model(end)
    assert_rows_close(scored(proto, RAGGED)[1], alone(proto, RAGGED))
