"""Generating through a graph's own inputs for keys and values."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxtransform import MemoryLimitError, ModelError, compress
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from onnxtransform._execution.decoding.ort_decoder import OrtDecoder
from tests.decoders import Decoder
from tests.helpers import assert_close, plain_ort, rows_of, run_python
from tests.language_models import FORMS, LanguageModel, decoder_in
from tests.marks import needs_linux

TOKENS = np.random.default_rng(0).integers(3, 260, (4, 12)).tolist()
PROMPTS = [5, 1, 8, 3]


def source_of(model, row):
    if model.source == "audio":
        return {"input_features": rows_of(model.bins, model.frames, seed=row)}
    return {"input_ids": np.array(TOKENS[row][: 2 + 2 * row])} if model.source else None


def logits_of(decoder, model, rows):
    """Each row gets its prompt, a step of one token, and a step of three with two logits."""
    length = model.frames if model.source == "audio" else 12 * bool(model.source)
    demand, found = Demand(len(rows), 12, source_length=length, logits=2), {r: [] for r in rows}
    live = decoder.plan(demand, Reserve()).live_rows
    with decoder.session(demand, Reserve()) as session:
        for at in range(0, len(rows), live):
            own = {r: session.open(12, source=source_of(model, r)) for r in rows[at : at + live]}
            for start, stop, count in [(None, 0, 1), (0, 1, 1), (1, 4, 2)]:
                spans = {
                    r: slice(start is not None and PROMPTS[r] + start, PROMPTS[r] + stop)
                    for r in own
                }
                chunks = [Chunk(own[r], TOKENS[r][spans[r]], count) for r in own]
                for row, logits in zip(own, session.step(chunks), strict=True):
                    found[row] += logits.tolist()
            for sequence in own.values():
                session.close(sequence)
    return found


def expected(model, row):
    source = source_of(model, row)
    logits = model.logits(TOKENS[row], *(source or {}).values())
    return logits[PROMPTS[row] + np.array([-1, 0, 2, 3])]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("source", "backend"), [(None, "auto"), ("text", "ort"), ("audio", "auto")]
)
def test_each_exporters_form_gives_the_models_logits(tmp_path, source, form, backend):
    model = LanguageModel(source, layers=1, declined=True)
    decoder = decoder_in(model.save(tmp_path, form), backend=backend)
    assert isinstance(decoder, OrtDecoder)
    for row, logits in logits_of(decoder, model, [0, 1, 2]).items():
        assert_close(logits, expected(model, row), 1e-5)


def test_a_step_for_one_token_takes_a_prompt_by_the_token(tmp_path):
    model = LanguageModel(layers=2)
    (model.save(tmp_path, "two files") / "decoder_model.onnx").unlink()
    assert_close(logits_of(decoder_in(tmp_path), model, [2])[2], expected(model, 2), 1e-5)


def test_another_provider(tmp_path):
    """This one has no kernel for the model, so the CPU's run it."""
    if (provider := "AzureExecutionProvider") not in onnxruntime.get_available_providers():
        pytest.skip("the CPU is the only provider")
    model = LanguageModel("text", layers=1)
    decoder = decoder_in(model.save(tmp_path, "merged"), providers=[provider])
    assert isinstance(decoder, OrtDecoder)
    assert_close(logits_of(decoder, model, [0, 3])[3], expected(model, 3), 1e-5)


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_the_inputs_of_newer_exports(tmp_path, backend):
    model = LanguageModel(layers=1)
    proto = onnx.load(path := model.save(tmp_path) / "model.onnx")
    graph, declare, make = proto.graph, onnx.helper.make_tensor_value_info, onnx.helper.make_node
    graph.input.remove(next(each for each in graph.input if each.name == "position_ids"))
    graph.input.extend([declare("cache_position", 7, ["T"]), declare("num_logits_to_keep", 7, [])])
    for name, value in {"zero": 0, "one": 1, "end": 2**40}.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([value]), name))
    graph.node.insert(0, make("Unsqueeze", ["cache_position", "zero"], ["position_ids"]))
    graph.node.pop()
    graph.node.extend([
        make("Sub", ["zero", "num_logits_to_keep"], ["from"]),
        make("Slice", [graph.node[-1].output[0], "from", "end", "one"], ["logits"]),
    ])  # fmt: skip
    onnx.save(proto, path)
    found = logits_of(decoder_in(tmp_path, backend=backend), model, [0])
    assert_close(found[0], expected(model, 0), 1e-5)


def test_genais_form(tmp_path):
    """Its caches declare no depth, and its attention finds the positions from the mask."""
    path = Decoder(vocabulary=260).save(tmp_path / "model.onnx")
    found = logits_of(decoder_in(tmp_path, backend="ort"), LanguageModel(), [0])[0]
    empty = {
        f"past_key_values.{n}.{p}": np.zeros((1, 2, 0, 16), "f")
        for n in "01"
        for p in ("key", "value")
    }
    feeds = {"input_ids": np.array(TOKENS[:1]), "attention_mask": np.ones((1, 12), np.int64)}
    assert_close(found, plain_ort(path, feeds | empty)[0][0, [4, 5, 7, 8]])


@pytest.mark.parametrize(("source", "form"), [(None, "cached"), ("text", "merged")])
def test_branches_leave_their_stem_as_it_is(tmp_path, source, form):
    model = LanguageModel(source, layers=1)
    decoder, given = decoder_in(model.save(tmp_path, form), backend="ort"), source_of(model, 1)
    with decoder.session(Demand(1, 4, source_length=4, branches=3), Reserve()) as session:
        stem = session.open(4, source=given)
        session.step([Chunk(stem, TOKENS[0][:4])])
        for tokens in (TOKENS[1][:3], TOKENS[2][:2]):
            branch = session.open(3, after=stem)
            assert session.open(3, after=stem) is None
            among = np.array([70, 5, 70])
            (logits,) = session.step([Chunk(branch, tokens, among=among)])
            whole = model.logits(TOKENS[0][:4] + tokens, *(given or {}).values())
            assert_close(logits, whole[-1, among], 1e-5)
            session.close(branch)


def least_limit(folder, **parameters):
    decoder = decoder_in(folder, memory_limit="1MiB", **parameters)
    with pytest.raises(MemoryLimitError, match="keys and values of 12 tokens") as caught:
        decoder.plan(Demand(4, 12, source_length=12, logits=2), Reserve())
    return re.search(r"memory_limit='(\w+)'", str(caught.value))[1]


@pytest.mark.slow
@pytest.mark.parametrize(("source", "weights"), [(None, "int4"), ("text", None)])
def test_bits_depend_on_no_other_row_limit_or_thread(tmp_path, source, weights):
    sizes = {"width": 256, "wide": 2048, "vocabulary": 6000, "positions": 5000}
    model = LanguageModel(source, declined=True, **sizes)
    folder, options = model.save(tmp_path), {"variant": weights}
    if weights:
        compress(folder, folder / f"model_{weights}.onnx", weights=weights)
    usual = logits_of(decoder_in(folder, threads=1, **options), model, [0, 1, 2, 3])
    if not weights:
        assert_close(usual[2], expected(model, 2), 1e-5)
    tight = decoder_in(folder, memory_limit=least_limit(folder, **options), threads=2, **options)
    facts = tight.plan(Demand(4, 12, source_length=12, logits=2), Reserve())
    assert facts.backend == "stream" and facts.kept_bytes < facts.weight_bytes
    assert logits_of(tight, model, [3, 2, 1, 0]) == usual
    lossy = {"stream_options": {"activations": "uint8", "cache": False}}
    threaded = decoder_in(folder, threads=3, **options, **lossy)
    assert logits_of(threaded, model, [2]) == {2: usual[2]}
    assert logits_of(threaded, model, [1, 3]) == {1: usual[1], 3: usual[3]}


@pytest.mark.slow
def test_the_whole_graph_has_one_thread_for_each_row(tmp_path):
    model = LanguageModel(width=256, wide=2048, layers=1)
    folder = model.save(tmp_path)
    alone = logits_of(decoder_in(folder, backend="ort", threads=1), model, [2])
    for rows, options in (([2], {}), ([0, 1, 2, 3], {"memory_limit": "200MiB"})):
        decoder = decoder_in(folder, backend="ort", threads=4, **options)
        assert logits_of(decoder, model, rows)[2] == alone[2]
    with pytest.raises(MemoryLimitError, match="With backend='auto' the weights could stream"):
        decoder_in(folder, backend="ort", memory_limit="30MiB").plan(Demand(1, 4), Reserve())


_MEASURED = """
import sys
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._execution.decoding.decoder import Chunk, Demand
from tests.language_models import decoder_in
from tests.systems import peak, start
before, demand = start(), Demand(64, 400)
decoder = decoder_in(sys.argv[1], memory_limit=f"{sys.argv[2]}MiB", backend=sys.argv[3], threads=2)
with decoder.session(demand, Reserve()) as session:
    live = [*iter(lambda: session.open(400), None)]
    for tokens in ([7] * 396, [8], [9, 10, 11]):
        session.step([Chunk(each, tokens) for each in live])
print(len(live), peak() - before, decoder.plan(demand, Reserve()).peak_bytes / 2**20)
"""


@needs_linux("the heap that is planned for")
@pytest.mark.slow
@pytest.mark.parametrize(("limit", "backend"), [(88, "auto"), (256, "ort")])
def test_the_limit_holds_with_the_caches(tmp_path, limit, backend):
    """The weights take 82 MiB, and a row's keys and values 4.7."""
    LanguageModel(width=256, wide=1024, layers=6, vocabulary=32000, declined=True).save(tmp_path)
    live, used, planned = map(float, run_python(_MEASURED, tmp_path, limit, backend).split())
    assert 1 < live < 64
    assert used <= planned <= limit


def renamed(path, old, new):
    proto = onnx.load(path)
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = new if value.name == old else value.name
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    onnx.save(proto, path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("position_ids", "token_type_ids", "the input 'token_type_ids', which generation cannot"),
        ("past_key_values.0.key", "past_key_values.0.key_value", "'past_key_values.0.key_value'"),
        ("present.0.value", "other", "reads 'past_key_values.0.value', which none of its graphs"),
        ("position_ids", "cache_position", r"is int64\[rows, tokens\], but generation feeds"),
        ("logits", "scores", "is no decoder"),
    ],
)
def test_other_signatures_are_refused_by_name(tmp_path, old, new, message):
    renamed(LanguageModel(layers=1).save(tmp_path) / "model.onnx", old, new)
    with pytest.raises(ModelError, match=message):
        decoder_in(tmp_path)


@pytest.mark.parametrize(("name", "axis"), [("input_ids", 1), ("past_key_values.0.key", 2)])
def test_a_fixed_number_of_tokens_is_refused(tmp_path, name, axis):
    proto = onnx.load(path := LanguageModel(layers=1).save(tmp_path) / "model.onnx")
    next(v for v in proto.graph.input if v.name == name).type.tensor_type.shape.dim[
        axis
    ].dim_value = 8
    onnx.save(proto, path)
    with pytest.raises(ModelError, match=f"{name}' of .* any number of tokens"):
        decoder_in(tmp_path)


@pytest.mark.parametrize(
    ("lost", "message"),
    [("decoder_model", "'past_key_values.0.encoder.key'"), ("encoder_model", "holds its encoder")],
)
def test_a_missing_file_is_noticed(tmp_path, lost, message):
    (LanguageModel("text", layers=1).save(tmp_path, "two files") / f"{lost}.onnx").unlink()
    with pytest.raises(ModelError, match=message):
        decoder_in(tmp_path)
