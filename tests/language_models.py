"""Tiny random language models as folders, in each exporter's form, and the same models in NumPy.

``LanguageModel().save(folder)`` is a decoder, and ``source="text"`` or ``"audio"`` puts an encoder
before it. They write printable ASCII, and end after a few dozen tokens.
"""

import functools
import json
import re
import zlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

END_OF_TEXT, START, END = 0, 1, 2
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_MERGES = [(b"t", b"h"), (b"th", b"e"), (b" ", b"the"), (b"i", b"n"), (b"e", b"r"), (b" ", b"a")]
PIECES = [*map(str.encode, SPECIAL), *(bytes([b]) for b in range(256)), *map(b"".join, _MERGES)]
"""The bytes of each token. Byte ``b`` is token ``b + 3``."""
FORMS = ("cached", "merged", "two files", "no cache")
"""As ``convert`` writes them, and the three ways of optimum's."""
_WORDS = re.compile(r"'(?:[sdmt]|re|ve|ll)| ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+|\s+(?!\S)|\s+")
_LOWEST = np.finfo(np.float32).min


def _visible(piece):
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [b for b in range(256) if b not in shown]
    return "".join(chr(b if b in shown else 256 + hidden.index(b)) for b in piece)


def tokenizer_json(ends_texts=False):
    """Byte-level BPE. For an encoder, it puts ``<|im_end|>`` behind each text."""
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    text, end = (
        {"Sequence": {"id": "A", "type_id": 0}},
        {"SpecialToken": {"id": SPECIAL[END], "type_id": 0}},
    )
    ending = {
        "type": "TemplateProcessing",
        "single": [text, end],
        "pair": [text, end, {"Sequence": {"id": "B", "type_id": 0}}, end],
        "special_tokens": {
            SPECIAL[END]: {"id": SPECIAL[END], "ids": [END], "tokens": [SPECIAL[END]]}
        },
    }
    return json.dumps({
        "version": "1.0", "truncation": None, "padding": None, "normalizer": None,
        "added_tokens": [{"id": i, "content": t, "special": True, **flags} for i, t in enumerate(SPECIAL)],
        "pre_tokenizer": level, "post_processor": ending if ends_texts else None, "decoder": level,
        "model": {
            "type": "BPE",
            "vocab": {_visible(piece): i for i, piece in enumerate(PIECES)},
            "merges": [" ".join(map(_visible, pair)) for pair in _MERGES],
        },
    })  # fmt: skip


def encode(text):
    """Special tokens in the text count as such. None is added."""
    tokens = []
    for part in re.split(f"({'|'.join(map(re.escape, SPECIAL))})", text):
        for word in [] if part in SPECIAL else _WORDS.findall(part):
            pieces = [bytes([each]) for each in word.encode()]
            for pair in _MERGES:
                for at in reversed(range(len(pieces) - 1)):
                    if tuple(pieces[at : at + 2]) == pair:
                        pieces[at : at + 2] = [b"".join(pair)]
            tokens += map(PIECES.index, pieces)
        tokens += [SPECIAL.index(part)] if part in SPECIAL else []
    return tokens


def decode(tokens):
    return b"".join(PIECES[each] for each in tokens if each > END).decode(errors="replace")


def chat(user, system=None):
    """The text that the chat template gives."""
    turns = [("system", system)] * (system is not None) + [("user", user)]
    return (
        "".join(f"<|im_start|>{r}\n{c}<|im_end|>\n" for r, c in turns) + "<|im_start|>assistant\n"
    )


@dataclass(frozen=True)
class LanguageModel:
    source: str | None = None
    """The encoder reads "text", or "audio" as features of the shape [bins, frames]."""
    width: int = 32
    wide: int = 48
    layers: int = 2
    heads: int = 2
    positions: int = 512
    vocabulary: int = len(PIECES)
    bins: int = 8
    frames: int = 40
    end_bias: float = 3.5
    """This is added to the logit of ``<|im_end|>``. At -99, no text ends."""
    declined: bool = False
    """Whether it has an activation that the native layers do not know."""
    seed: int = 0

    def save(self, folder, form="cached", chat=True, **generation):
        """``generation`` is added to generation_config.json."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, proto in self.graphs(form).items():
            onnx.save(proto, folder / f"{name}.onnx")
        ids = {"bos_token_id": START, "eos_token_id": END, "pad_token_id": END_OF_TEXT}
        config = {"architectures": ["TinyForCausalLM"], "model_type": "tiny"}
        if self.source:
            ids["decoder_start_token_id"] = START
            config |= {
                "architectures": ["TinyForConditionalGeneration"],
                "is_encoder_decoder": True,
            }
        config |= {"vocab_size": self.vocabulary, "max_position_embeddings": self.positions}
        (folder / "config.json").write_text(json.dumps(config | ids))
        (folder / "generation_config.json").write_text(json.dumps(ids | generation))
        return self.save_tokenizer(folder, chat)

    def save_tokenizer(self, folder, chat=True):
        folder.mkdir(parents=True, exist_ok=True)
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": self.positions,
            **dict(zip(["pad_token", "bos_token", "eos_token"], SPECIAL, strict=True)),
            **({"chat_template": CHAT_TEMPLATE} if chat and not self.source else {}),
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        (folder / "tokenizer.json").write_text(tokenizer_json(self.source == "text"))
        return folder

    def graphs(self, form="cached"):
        """Give each file's stem and model."""
        assert form in FORMS
        found = {}
        if self.source:
            found["encoder_model"] = _Writer(self).encoder(gives_caches=form == "cached")
        if form == "cached":
            stem = "decoder_with_past_model" if self.source else "model"
            found[stem] = _Writer(self).decoder(past=True)
        elif form == "no cache":
            stem = "decoder_model" if self.source else "model"
            found[stem] = _Writer(self).decoder(past=False, present=False)
        else:
            # As in optimum's older exports, the step has no causal mask, so it takes one token.
            first = _Writer(self).decoder(past=False)
            step = _Writer(self, "later ").decoder(past=True, causal=False)
            both = {"decoder_model": first, "decoder_with_past_model": step}
            found |= {"decoder_model_merged": _merged(first, step)} if form == "merged" else both
        opsets = [helper.make_opsetid("", 20)]
        return {
            n: helper.make_model(g, opset_imports=opsets, ir_version=10) for n, g in found.items()
        }

    def weight(self, name, *shape):
        random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        values = random.standard_normal(shape, np.float32)
        if name == "head bias":
            printable = [p.isascii() and p.decode().isprintable() for p in PIECES]
            values = np.full(self.vocabulary, -30, np.float32)
            values[3 : len(PIECES)][printable[3 : self.vocabulary]] = 0
            values[END] = self.end_bias
            return values
        if name.endswith(("gain", "bias")):
            return values / 10 + name.endswith("gain")
        if name.endswith("table"):
            return values
        depth = shape[0] if len(shape) == 2 else shape[1] * shape[2]
        return values * np.float32((2 if name.endswith(("head", "query")) else 1) / depth**0.5)

    def logits(self, tokens, source=None):
        """Give [tokens, vocabulary] in float64, from one pass without a cache."""
        states = None if source is None else self._states(np.asarray(source))
        x = self._embedded(tokens, "decoder")
        for layer in range(self.layers):
            x = x + self._attention(x, None, f"decoder {layer} own", causal=True)
            if self.source:
                x = x + self._attention(x, states, f"decoder {layer} cross")
            x = x + self._fed_forward(x, f"decoder {layer}")
        return self._linear(self._norm(x, "decoder end"), "head", self.vocabulary)

    def greedy(self, tokens, most, source=None):
        """Give the new tokens without ``END``, and whether it came."""
        new = []
        while len(new) < most:
            if (token := int(self.logits([*tokens, *new], source)[-1].argmax())) == END:
                return new, True
            new.append(token)
        return new, False

    def _embedded(self, tokens, side):
        words = self.weight("word table", self.vocabulary, self.width)[np.asarray(tokens)]
        return self._placed(words, side)

    def _placed(self, x, side):
        return x.astype(float) + self.weight(f"{side} table", self.positions, self.width)[: len(x)]

    def _states(self, source):
        if self.source == "audio":
            padded = np.pad(source, [(0, 0), (1, 1)])
            spans = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=1)[:, ::2]
            kernel = self.weight("convolution", self.width, self.bins, 3)
            x = self._placed(np.einsum("btk,wbk->tw", spans, kernel), "encoder")
        else:
            x = self._embedded(source, "encoder")
        x = x + self._attention(x, None, "encoder own")
        return self._norm(x + self._fed_forward(x, "encoder"), "encoder end")

    def _linear(self, x, name, width):
        return x @ self.weight(name, x.shape[-1], width) + self.weight(f"{name} bias", width)

    def _norm(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        gain, bias = (self.weight(f"{name} norm {n}", self.width) for n in ("gain", "bias"))
        return x * gain + bias

    def _fed_forward(self, x, name):
        x = self._linear(self._norm(x, name), f"{name} up", self.wide)
        x = x / (1 + abs(x)) if self.declined else np.maximum(x, 0)
        return self._linear(x, f"{name} down", self.width)

    def _attention(self, x, states, name, causal=False):
        def heads(y, part):
            y = self._linear(y, f"{name} {part}", self.width)
            return y.reshape(len(y), self.heads, -1).swapaxes(0, 1)

        x = self._norm(x, name)
        query = heads(x, "query")
        key, value = (heads(x if states is None else states, part) for part in ("key", "value"))
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        if causal:
            scores = np.where(np.tri(len(x), dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ value
        return self._linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{name} out", self.width)


class _Writer:
    """Writes one graph. ``prefix`` starts the names of its inner tensors."""

    def __init__(self, model, prefix=""):
        self.model, self.prefix, self.depth = model, prefix, model.width // model.heads
        self.nodes, self.stored, self.inputs, self.outputs = [], {}, {}, []

    def add(self, operator, *inputs, name=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = name or f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, value, name=None):
        name = name or f"{self.prefix}constant {len(self.stored)}"
        self.stored[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def weight(self, name, *shape):
        return self.constant(self.model.weight(name, *shape), name)

    def input(self, name, *axes, kind=TensorProto.INT64):
        self.inputs[name] = helper.make_tensor_value_info(name, kind, ["rows", *axes])
        return name

    def output(self, x, name, *axes):
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", *axes]))
        return self.add("Identity", x, name=name)

    def graph(self):
        used = {name for node in self.nodes for name in node.input}
        inputs = [each for name, each in self.inputs.items() if name in used]
        return helper.make_graph(self.nodes, "tiny", inputs, self.outputs, self.stored.values())

    def length(self, x, axis):
        return self.add("Gather", self.add("Shape", x), axis)

    def linear(self, x, name, depth, width):
        product = self.add("MatMul", x, self.weight(name, depth, width))
        return self.add("Add", product, self.weight(f"{name} bias", width))

    def norm(self, x, name):
        terms = (self.weight(f"{name} norm {n}", self.model.width) for n in ("gain", "bias"))
        return self.add("LayerNormalization", x, *terms, epsilon=1e-5)

    def words(self, ids):
        table = self.weight("word table", self.model.vocabulary, self.model.width)
        return self.add("Gather", table, ids)

    def placed(self, x, positions, side):
        table = self.weight(f"{side} table", self.model.positions, self.model.width)
        return self.add("Add", x, self.add("Gather", table, positions))

    def fed_forward(self, x, name):
        width, wide = self.model.width, self.model.wide
        y = self.linear(self.norm(x, name), f"{name} up", width, wide)
        y = self.add("Softsign" if self.model.declined else "Relu", y)
        return self.add("Add", x, self.linear(y, f"{name} down", wide, width))

    def split(self, x, name):
        x = self.linear(x, name, self.model.width, self.model.width)
        x = self.add("Reshape", x, [0, 0, self.model.heads, self.depth])
        return self.add("Transpose", x, perm=[0, 2, 1, 3])

    def pair(self, x, name):
        return [self.split(x, f"{name} {part}") for part in ("key", "value")]

    def attention(self, x, name, pair_of, seen):
        """``pair_of`` makes the keys and the values of the normalized ``x``."""
        add, width, y = self.add, self.model.width, self.norm(x, name)
        query, (key, value) = self.split(y, f"{name} query"), pair_of(y)
        scores = add("MatMul", query, add("Transpose", key, perm=[0, 1, 3, 2]))
        scores = add("Mul", scores, np.float32(self.depth**-0.5))
        if seen:
            scores = add("Add", scores, add("Where", seen, np.float32(0), _LOWEST))
        mixed = add("MatMul", add("Softmax", scores), value)
        mixed = add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, width])
        return add("Add", x, self.linear(mixed, f"{name} out", width, width))

    def real(self, name, axis):
        mask = self.add("Unsqueeze", self.input(name, axis), [1, 2])
        return self.add("Cast", mask, to=TensorProto.BOOL)

    def past(self, stem, axis):
        axes = self.model.heads, axis, self.depth
        names = (f"past_key_values.{stem}.{part}" for part in ("key", "value"))
        return [self.input(name, *axes, kind=TensorProto.FLOAT) for name in names]

    def present(self, pair, stem, axis):
        for each, part in zip(pair, ("key", "value"), strict=True):
            self.output(each, f"present.{stem}.{part}", self.model.heads, axis, self.depth)

    def encoder(self, gives_caches):
        model, add, seen = self.model, self.add, None
        if model.source == "audio":
            x = self.input("input_features", model.bins, model.frames, kind=TensorProto.FLOAT)
            kernel = self.weight("convolution", model.width, model.bins, 3)
            x = add("Transpose", add("Conv", x, kernel, pads=[1, 1], strides=[2]), perm=[0, 2, 1])
        else:
            x, seen = (
                self.words(self.input("input_ids", "source")),
                self.real("attention_mask", "source"),
            )
        x = self.placed(x, add("Range", 0, self.length(x, 1), 1), "encoder")
        x = self.attention(x, "encoder own", lambda y: self.pair(y, "encoder own"), seen)
        x = self.norm(self.fed_forward(x, "encoder"), "encoder end")
        self.output(x, "last_hidden_state", "states", model.width)
        for layer in range(model.layers * gives_caches):
            self.present(self.pair(x, f"decoder {layer} cross"), f"{layer}.encoder", "states")
        return self.graph()

    def decoder(self, past, present=True, causal=True):
        model, add, ids = self.model, self.add, self.input("input_ids", "tokens" if causal else 1)
        side = ".decoder" * bool(model.source)
        before = self.length(self.past(f"0{side}", "past")[0], 2) if past else self.constant(0)
        total = add("Add", before, self.length(ids, 1))
        own = add("Range", before, total, 1)
        seen = causal and add("LessOrEqual", add("Range", 0, total, 1), add("Unsqueeze", own, [1]))
        if not model.source:
            real = self.real("attention_mask", "total")
            seen, own = (
                add("And", seen, real) if seen else real,
                self.input("position_ids", "tokens"),
            )
        source_seen = model.source == "text" and self.real("encoder_attention_mask", "states")

        def own_pair(layer, y):
            pair = self.pair(y, f"decoder {layer} own")
            if past:
                old = self.past(f"{layer}{side}", "past")
                pair = [add("Concat", *each, axis=2) for each in zip(old, pair, strict=True)]
            if present:
                self.present(pair, f"{layer}{side}", "total")
            return pair

        def cross_pair(layer, _):
            if past:
                return self.past(f"{layer}.encoder", "states")
            states = self.input(
                "encoder_hidden_states", "states", model.width, kind=TensorProto.FLOAT
            )
            pair = self.pair(states, f"decoder {layer} cross")
            if present:
                self.present(pair, f"{layer}.encoder", "states")
            return pair

        x = self.placed(self.words(ids), own, "decoder")
        for layer in range(model.layers):
            name = f"decoder {layer}"
            x = self.attention(x, f"{name} own", functools.partial(own_pair, layer), seen)
            if model.source:
                x = self.attention(
                    x, f"{name} cross", functools.partial(cross_pair, layer), source_seen
                )
            x = self.fed_forward(x, name)
        logits = self.linear(self.norm(x, "decoder end"), "head", model.width, model.vocabulary)
        self.output(logits, "logits", "tokens", model.vocabulary)
        self.outputs.insert(0, self.outputs.pop())
        return self.graph()


def _merged(first, step):
    """As in optimum's, the branches share the weights, and the step's cross caches are empty."""
    names, empty = [each.name for each in first.output], np.zeros((0, 1, 1, 1), np.float32)
    branches = {}
    for key, graph in (("else_branch", first), ("then_branch", step)):
        nodes, given = [*graph.node], {each.name for each in graph.output}
        for node in nodes:
            node.output[0] = (
                f"{key} {node.output[0]}" if node.output[0] in given else node.output[0]
            )
        value = numpy_helper.from_array(empty)
        lacking = [f"{key} {name}" for name in names if name not in given]
        nodes += [helper.make_node("Constant", [], [name], value=value) for name in lacking]
        outputs = [
            helper.make_tensor_value_info(f"{key} {n}", TensorProto.FLOAT, None) for n in names
        ]
        branches[key] = helper.make_graph(nodes, key, [], outputs)
    switch = helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    inputs = {each.name: each for each in (*step.input, *first.input, switch)}
    stored = {each.name: each for each in (*first.initializer, *step.initializer)}
    node = helper.make_node("If", [switch.name], names, **branches)
    return helper.make_graph([node], "merged", inputs.values(), first.output, stored.values())


def decoder_in(folder, **parameters):
    """Open the folder's graphs as generation does. The parameters are the estimators'."""
    from onnxtransform._execution.decoding.opening import open_decoder
    from onnxtransform._execution.runtime import Runtime
    from onnxtransform._execution.settings import resolve_settings
    from onnxtransform._graph.graph import Graph
    from onnxtransform._source.bundle import Bundle
    from onnxtransform._source.configuration import Configuration

    bundle = Bundle(folder, variant=parameters.pop("variant", None))
    bundle.other_graphs = Configuration.of(bundle).decoder_graphs
    graphs = {name: Graph.of(model) for name, model in bundle.open().items()}
    return open_decoder(graphs, Runtime(resolve_settings(**parameters), graphs.values()))
