"""Tiny folders of an NLI model, an embedder and CLIP, and the same models in NumPy."""

import io
import json
import re

import numpy as np
import PIL.Image

from tests.helpers import model, save, weights
from tests.text_models import KINDS, PLACES, TABLE, WORDS, encoder, hidden_states, save_encoder

NLI = ["neutral", "ENTAILMENT", "contradiction"]
HEAD, PROJECTION = weights(6, 3, seed=1), weights(12, 6, seed=2)
SCALE = 7.5
_PROCESSOR = {
    "image_processor_type": "ViTImageProcessor",
    "size": {"height": 2, "width": 2},
    "do_normalize": False,
}


def write(folder, **files):
    for name, content in files.items():
        (path := folder / f"{name.replace('__', '/')}.json").parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
    return folder


def nli_folder(folder, labels=NLI, **config):
    """Its logits depend on each token's place and type, and so on which of a pair comes first."""
    signature = ", ".join(f"int64[N,T] {n}" for n in ("input_ids", "attention_mask", "token_type_ids", "position_ids"))  # fmt: skip
    body = """
        a = Gather(table, input_ids) b = Gather(kinds, token_type_ids) c = Gather(places, position_ids)
        ab = Mul(a, b) embedded = Mul(ab, c) flat = Cast<to=1>(attention_mask) m = Reshape(flat, rows)
        total = MatMul(m, embedded) pooled = Flatten(total) logits = MatMul(pooled, head)
    """
    constants = {"table": TABLE, "kinds": KINDS, "places": PLACES, "head": HEAD, "rows": [0, 1, -1]}
    save_encoder(folder, model(f"({signature}) => (float[N,3] logits) {{ {body} }}", **constants))
    network = {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate(labels))}  # fmt: skip
    return write(folder, config={**network, **config})


def _ids(text):
    words = re.findall(r"\w+|[^\w\s]+", text)
    return [WORDS.index(word) if word in WORDS else 1 for word in words]


def nli_logits(text, hypothesis, most=40):
    second = [*_ids(hypothesis), 3]
    first = [2, *_ids(text)[: most - 2 - len(second)], 3]
    kinds = [0] * len(first) + [1] * len(second)
    return (TABLE[first + second] * KINDS[kinds] * PLACES[: len(kinds)]).sum(axis=0) @ HEAD


def embedder_folder(folder, **settings):
    save_encoder(folder, encoder())
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [{"path": at, "type": f"sentence_transformers.models.{k}"} for at, k in kinds.items()]
    files = {
        "1_Pooling__config": {"pooling_mode": "mean"},
        "config_sentence_transformers": settings,
    }
    return write(folder, modules=modules, **files)


def embeddings(texts, prompt=""):
    return np.array([hidden_states(prompt + text).mean(axis=0) for text in texts])


_TEXT = """
    vectors = Gather(table, input_ids) flat = Cast<to=1>(attention_mask) m = Reshape(flat, rows)
    total = MatMul(m, vectors) {} = Flatten(total)
"""
_VISION = "pixels = Flatten(pixel_values) {} = MatMul(pixels, projection)"
_TOKENS, _PIXELS = "int64[N,T] input_ids, int64[N,T] attention_mask", "float[M,3,2,2] pixel_values"


def clip_folder(folder, layout, **config):
    """The layout is "one graph", as optimum writes, "towers", as convert does, or "all"."""
    of_text, of_images = {"table": TABLE, "rows": [0, 1, -1]}, {"projection": PROJECTION}
    body = f"""
        {_TEXT.format("t")} {_VISION.format("v")}
        text_embeds = LpNormalization(t) image_embeds = LpNormalization(v)
        turned = Transpose(image_embeds) cosines = MatMul(text_embeds, turned) factor = Exp(scale)
        logits_per_text = Mul(cosines, factor) logits_per_image = Transpose(logits_per_text)
    """
    outputs = "float[M,N] logits_per_image, float[N,M] logits_per_text, float[N,6] text_embeds, float[M,6] image_embeds"  # fmt: skip
    constants = {**of_text, **of_images, "scale": np.float32(np.log(SCALE))}
    path = save_encoder(folder, model(f"({_TOKENS}, {_PIXELS}) => ({outputs}) {{ {body} }}", **constants))  # fmt: skip
    if layout != "one graph":
        text = f"({_TOKENS}) => (float[N,6] text_embeds) {{ {_TEXT.format('text_embeds')} }}"
        vision = f"({_PIXELS}) => (float[M,6] image_embeds) {{ {_VISION.format('image_embeds')} }}"
        save(model(text, **of_text), path.with_name("text_model.onnx"))
        save(model(vision, **of_images), path.with_name("vision_model.onnx"))
    if layout == "towers":
        path.unlink()
        write(folder, logit_scale={"scale": SCALE, "bias": 0})
    write(folder, tokenizer_config={"model_max_length": 40, "tokenizer_class": "TokenizersBackend"})
    network = {"architectures": ["CLIPModel"], "model_type": "clip", **config}
    return write(folder, config=network, preprocessor_config=_PROCESSOR)


def pictures(count):
    """Give PNG files as bytes, and what the tower for images makes of them."""
    values = np.random.default_rng(0).integers(0, 256, (count, 2, 2, 3), np.uint8)
    files = [io.BytesIO() for _ in values]
    for pixels, file in zip(values, files, strict=True):
        PIL.Image.fromarray(pixels).save(file, "PNG")
    embedded = values.transpose(0, 3, 1, 2).reshape(count, -1) / 255 @ PROJECTION
    return [file.getvalue() for file in files], embedded


def captions(texts):
    return np.array([TABLE[[2, *_ids(text), 3]].sum(axis=0) for text in texts])
