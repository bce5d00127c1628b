"""Models whose decoder writes from an encoder's states, such as T5, BART and Whisper.

The encoder's graph also gives the keys and values of each cross-attention. So one graph of the
decoder serves the first step and all later ones, and never computes them.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers import cache_utils, modeling_outputs
from transformers.models.auto import modeling_auto

from onnxtransform._converter import caches, texts
from onnxtransform._converter.checking import OWN_EXPORT
from onnxtransform._converter.checkpoint import TOKENIZER, Checkpoint
from onnxtransform._converter.family import Axes, Case, Export, Family, Tensors
from onnxtransform._core.errors import ModelError
from onnxtransform._source.decoder_files import ENCODER, WITH_PAST, generates_from_encoder

_TOKENS = ("input_ids", "attention_mask")
_OWN, _CROSS = ".decoder", ".encoder"
_VECTORS, _MASK = "last_hidden_state", "encoder_attention_mask"
_SOURCE_LENGTH = "encoder_sequence_length"
_FRAMES_FOR_A_POSITION = 2  # Whisper's second convolution has this stride


def _takes(checkpoint: Checkpoint) -> bool:
    return generates_from_encoder(checkpoint.config, len(checkpoint.places.modules()) > 1)


def _exports(checkpoint: Checkpoint) -> Iterator[Export]:
    axes: dict[str, Axes]
    if checkpoint.model_type == "whisper":
        model = checkpoint.load(transformers.AutoModelForSpeechSeq2Seq)
        axes, batches = {"input_features": {0: "batch_size"}}, _recordings(model)
        if not (checkpoint.folder / TOKENIZER).exists():
            _ = checkpoint.tokenizer  # which is then written
    elif checkpoint.model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        model = checkpoint.load(transformers.AutoModelForSeq2SeqLM)
        axes = {name: {0: "batch_size", 1: _SOURCE_LENGTH} for name in _TOKENS}
        batches = _texts(model, checkpoint.tokenizer)
    else:
        raise ModelError(
            f"The encoder of {checkpoint.architecture!r} reads neither text nor Whisper's "
            "features, so it cannot be converted.",
            OWN_EXPORT,
        )
    pair = _EncoderDecoder(model, batches)
    yield pair.encoder(axes)
    yield pair.decoder()


def _texts(model: Any, tokenizer: Any) -> dict[str, Tensors]:
    """The first batch has three rows, and is traced with."""
    cases = texts.text_cases(tokenizer, _TOKENS, texts.longest_row(model, tokenizer))
    batches = {case.name: case.feeds for case in cases}
    ragged = texts.text_example(tokenizer, _TOKENS, texts.LONGEST)
    return {
        "rows padded on the right": ragged,
        "rows padded on the left": caches.padded_left(ragged, _TOKENS),
        **{name: feeds for name, feeds in batches.items() if len(feeds["input_ids"]) == 1},
    }


def _recordings(model: Any) -> dict[str, Tensors]:
    """Each is padded to one length, with features of silence, which no mask hides."""
    frames = _FRAMES_FOR_A_POSITION * model.config.max_source_positions
    shape = 3, model.config.num_mel_bins, frames
    features = torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
    features[1, :, frames // 3 :] = features[2, :, 2:] = -1
    return {
        "recordings of several lengths": {"input_features": features},
        "one recording": {"input_features": features[:1]},
    }


class _EncoderDecoder:
    def __init__(self, model: Any, batches: dict[str, Tensors]) -> None:
        self._model, self._batches = model, batches
        self._vocabulary = model.get_output_embeddings().out_features
        self._encoded = {name: self._encode(**feeds) for name, feeds in batches.items()}
        self._first = next(iter(batches))
        self._width = self._encoded[self._first][_VECTORS].shape[2]

    def _logits(self, ids: torch.Tensor, vectors: torch.Tensor, mask: Any, cache: Any) -> Any:
        """Without a cache, this is the source's plain pass."""
        return self._model(
            decoder_input_ids=ids,
            encoder_outputs=modeling_outputs.BaseModelOutput(last_hidden_state=vectors),
            attention_mask=mask,
            **({"use_cache": False} if cache is None else caches.cache_option(self._model, cache)),
            return_dict=True,
        ).logits

    def _encode(self, **feeds: torch.Tensor) -> Tensors:
        """A step of the decoder fills the cache. The exporter drops the rest of that step."""
        vectors = self._model.get_encoder()(**feeds, return_dict=True).last_hidden_state
        cache = cache_utils.EncoderDecoderCache(caches.cache_of({}), caches.cache_of({}))
        ids = torch.zeros((vectors.shape[0], 1), dtype=torch.int64)
        self._logits(ids, vectors, feeds.get("attention_mask"), cache)
        return {_VECTORS: vectors, **caches.present_in(cache.cross_attention_cache, _CROSS)}

    def _decode(self, **feeds: torch.Tensor) -> Tensors:
        """With its keys and values in the cache, only the shape of the encoder's states counts."""
        own, cross = caches.cache_of(feeds, _OWN), caches.cache_of(feeds, _CROSS)
        keys = cross.layers[0].keys
        vectors = keys.new_zeros((keys.shape[0], keys.shape[2], self._width))
        cache = cache_utils.EncoderDecoderCache(own, cross)
        logits = self._logits(feeds["input_ids"], vectors, feeds.get(_MASK), cache)
        return {"logits": logits, **caches.present_in(own, _OWN)}

    def _feed(self, batch: str, ids: torch.Tensor, start: int, stop: int) -> Tensors:
        mask = self._batches[batch].get("attention_mask")
        feeds = {"input_ids": ids[:, start:stop].contiguous()}
        return (
            feeds | ({} if mask is None else {_MASK: mask}) | caches.as_past(self._encoded[batch])
        )

    def encoder(self, axes: dict[str, Axes]) -> Export:
        return Export(
            file=f"{ENCODER}.onnx",
            module=self._model,
            forward=self._encode,
            inputs=axes,
            outputs=list(self._encoded[self._first]),
            example=self._batches[self._first],
            cases=[Case(name, feeds, self._encoded[name]) for name, feeds in self._batches.items()],
        )

    def decoder(self) -> Export:
        feed = functools.partial(
            self._feed, self._first, caches.some_tokens(3, 12, self._vocabulary)
        )
        results = self._decode(**feed(0, 7))
        example, past = feed(7, 12), caches.as_past(results)
        is_text = _MASK in example
        inputs: dict[str, Axes] = {
            name: {0: "batch_size", **({2: _SOURCE_LENGTH} if is_text else {})} for name in example
        }
        inputs["input_ids"] = {0: "batch_size", 1: "decoder_sequence_length"}
        inputs |= {_MASK: {0: "batch_size", 1: _SOURCE_LENGTH}} if is_text else {}
        return Export(
            file=f"{WITH_PAST}.onnx",
            module=self._model,
            forward=self._decode,
            inputs=inputs | dict.fromkeys(past, caches.PAST_AXES),
            outputs=list(results),
            example={**example, **past},
            cases=self._decoder_cases(caches.as_past(results, 0)),
        )

    def _decoder_cases(self, empty: Tensors) -> Iterator[Case]:
        for number, (name, feeds) in enumerate(self._batches.items()):
            vectors = self._encoded[name][_VECTORS]
            # A text starts from one token, and a transcript from several.
            ids = caches.some_tokens(
                len(vectors), caches.STEP_TOKENS + 1 + number, self._vocabulary
            )
            whole = {"logits": self._logits(ids, vectors, feeds.get("attention_mask"), None)}
            feed = functools.partial(self._feed, name, ids)
            own = {name: tensor[: len(ids)] for name, tensor in empty.items()}
            yield from caches.steps_of(name, self._decode, feed, own, whole, torch.ones_like(ids))
        single = next(name for name, each in self._encoded.items() if len(each[_VECTORS]) == 1)

        def long_row(start: int, stop: int) -> Tensors:
            return self._feed(single, caches.some_tokens(1, stop, self._vocabulary), start, stop)

        limits = ("max_target_positions", "max_position_embeddings")
        positions = next(filter(None, (getattr(self._model.config, n, None) for n in limits)), None)
        yield from caches.long_steps(self._decode, long_row, empty, positions)


FAMILY = Family(_takes, _exports)
