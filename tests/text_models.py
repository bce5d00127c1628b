"""A tiny tokenizer and encoder, and the same encoder in NumPy."""

import json

import numpy as np

from tests.helpers import model, save, weights

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcdefgh"]
TABLE, KINDS, PLACES = weights(len(WORDS), 6), weights(2, 6), weights(40, 6)


def tokenizer_json(special=True):
    """Its own padding and truncation are set to values that would spoil every result."""
    pad = {
        "strategy": {"Fixed": 30},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    }
    return json.dumps({
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "padding": pad,
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]} if special else None,
        "decoder": None,
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100, "vocab": {w: i for i, w in enumerate(WORDS)}},
    })  # fmt: skip


def encoder(length="T", opset=21):
    """Each token's vector, plus the mean of those of its row's real tokens."""
    signature = ", ".join(f"int64[N,{length}] {name}" for name in ("input_ids", "attention_mask", "token_type_ids", "position_ids"))  # fmt: skip
    body = """
        a = Gather(table, input_ids) b = Gather(kinds, token_type_ids) c = Gather(places, position_ids)
        ab = Add(a, b) embedded = Add(ab, c) flat = Cast<to=1>(attention_mask) m = Reshape(flat, rows)
        total = MatMul(m, embedded) column = Transpose<perm=[0,2,1]>(m) count = MatMul(m, column)
        context = Div(total, count) hidden = Add(embedded, context)
    """
    constants = {"table": TABLE, "kinds": KINDS, "places": PLACES, "rows": [0, 1, -1]}
    return model(f"({signature}) => (float[N,{length},6] hidden) {{ {body} }}", opset, **constants)


def save_encoder(folder, proto=None, special=True, **config):
    path = save(proto or encoder(), folder / "onnx" / "model.onnx")
    (folder / "tokenizer.json").write_text(tokenizer_json(special))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 40, **config}))
    return path


def hidden_states(*texts, most=40):
    ids, kinds = [2], [0]
    for kind, text in enumerate(texts):
        own = [WORDS.index(word) if word in WORDS else 1 for word in text.split()][: most - 2]
        ids, kinds = [*ids, *own, 3], kinds + [kind] * (len(own) + 1)
    embedded = TABLE[ids] + KINDS[kinds] + PLACES[: len(ids)]
    return embedded + embedded.mean(axis=0)


def mean_embeddings(texts, most=40):
    return np.array([hidden_states(text, most=most).mean(axis=0) for text in texts])


def save_reader(folder, definition, starts, ends, shape="N,T", **config):
    """A model for question answering, whose logits depend on the token alone. Most are 0."""
    vocabulary = json.loads(definition)["model"]["vocab"]
    tokens = [each[0] for each in vocabulary] if isinstance(vocabulary, list) else vocabulary
    tables = (np.float32([own.get(token, 0) for token in tokens]) for own in (starts, ends))
    body = f"""(int64[{shape}] input_ids) => (start_logits, end_logits) {{
        start_logits = Gather(s, input_ids) end_logits = Gather(e, input_ids) }}"""
    save(model(body, **dict(zip("se", tables, strict=True))), folder / "model.onnx")
    (folder / "config.json").write_text('{"architectures": ["TinyForQuestionAnswering"]}')
    (folder / "tokenizer.json").write_text(definition)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
