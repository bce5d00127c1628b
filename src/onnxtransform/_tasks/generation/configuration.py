"""Read how a model is set to generate, from a closed list of transformers' settings."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from onnxtransform._core.errors import ModelError
from onnxtransform._core.message import Message, fix, spec_call
from onnxtransform._inputs.text.configuration.positions import position_count
from onnxtransform._model.in_memory import InMemory
from onnxtransform._source import configs
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Setting
from onnxtransform._tasks.generation.rules import MOST_TOKENS, Rules

GENERATION_CONFIG, GENAI_CONFIG = "generation_config.json", "genai_config.json"
DEFAULT_TOKENS = 256
_DEFAULT_TOP_K = 50  # transformers' own
_REMOVE = "remove it from a local copy of that file, if you can do without it."
_NOT_GENERATING = ("ForMaskedLM", "Classification", "ForPreTraining", "WithLMHeadModel")
_OLD_FORCED_FIRST = "force_bos_token_to_be_generated"

_SEARCHES: Mapping[str, tuple[Any, ...]] = {
    "do_sample": (None, False),
    "num_beams": (None, 1),
    "penalty_alpha": (None, 0),
    "num_return_sequences": (None, 1),
}
"""Other values ask for another search than the greedy one. ``Generate`` overrules them."""
_SAMPLING = configs.Keys(
    only={
        "typical_p": (None, 1),
        "epsilon_cutoff": (None, 0),
        "eta_cutoff": (None, 0),
        "top_h": (None,),
    }
)
"""These count only for sampled text."""


def is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_length(value: Any) -> bool:
    return is_count(value) and value > 0


def _is_share(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def are_ids(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_count, value))


_VALID: Mapping[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("max_length", "max_new_tokens"), _is_length),
    **dict.fromkeys(("min_length", "min_new_tokens", "top_k"), is_count),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), is_count),
    **dict.fromkeys(("bos_token_id", "decoder_start_token_id", "forced_bos_token_id"), is_count),
    **dict.fromkeys(("eos_token_id", "forced_eos_token_id"), lambda v: is_count(v) or are_ids(v)),
    **dict.fromkeys(("suppress_tokens", "begin_suppress_tokens"), are_ids),
    **dict.fromkeys(("top_p", "min_p"), _is_share),
    "repetition_penalty": lambda v: type(v) in (int, float) and 0 < v < math.inf,
    "bad_words_ids": lambda v: isinstance(v, list) and all(each and are_ids(each) for each in v),
    _OLD_FORCED_FIRST: lambda v: isinstance(v, bool),
}
KEYS = configs.Keys(
    handled={*_VALID, *_SEARCHES, *_SAMPLING.only},
    harmless={
        *("_from_model_config", "_commit_hash", "transformers_version", "pad_token_id"),
        # Generate gives the temperature, and no text comes from a beam search.
        *("temperature", "early_stopping", "length_penalty", "num_beam_groups"),
        *("diversity_penalty", "low_memory"),
        # These keep the order of finite logits.
        *("renormalize_logits", "remove_invalid_values"),
        # These are about speed, and about what else is returned.
        *("use_cache", "cache_config", "max_cache_len", "prefill_chunk_size", "use_mtp"),
        *("compile_config", "disable_compile", "continuous_batching_config"),
        *("is_assistant", "num_assistant_tokens", "num_assistant_tokens_schedule"),
        *("assistant_confidence_threshold", "assistant_early_exit", "assistant_lookbehind"),
        *("prompt_lookup_num_tokens", "max_matching_ngram_size", "target_lookbehind"),
        *("speculation_type", "return_dict_in_generate", "output_attentions"),
        *("output_hidden_states", "output_scores", "output_logits"),
    },
    only={
        **dict.fromkeys(("max_time", "stop_strings", "sequence_bias", "dola_layers"), (None,)),
        **dict.fromkeys(("constraints", "force_words_ids", "watermarking_config"), (None,)),
        **dict.fromkeys(("exponential_decay_length_penalty", "assistant_ensemble_weight"), (None,)),
        **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale"), (None, 1)),
        "token_healing": (None, False),
        "cache_implementation": (
            *(None, "dynamic", "dynamic_full", "static", "hybrid", "hybrid_chunked"),
            *("sliding_window", "offloaded", "offloaded_static", "paged"),
        ),
    },
)
_GENAI_ONLY = ("past_present_share_buffer", "batch_size", "random_seed", "chunk_size")
"""These keys of onnxruntime-genai's search are about speed, or about what ``seed`` decides."""
_GENAI_TOKENS = ("bos_token_id", "eos_token_id", "decoder_start_token_id")


class Saved(NamedTuple):
    """A model's settings as its files have them. Nothing is checked before text is asked for."""

    settings: dict[str, Any]
    file: str
    positions: int | None
    """A sequence may have so many tokens."""
    architecture: str
    has_encoder: bool = False
    """The graphs tell this."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Saved":
        return cls(**bundle.reading("generation", lambda: _read(bundle)._asdict()))

    def check(self, is_asked: bool, samples: bool) -> None:
        """``is_asked`` says that the user passed ``Generate``."""
        settings, file = self.settings, self.file
        if self.architecture.endswith(_NOT_GENERATING) and not self.has_encoder:
            raise ModelError(
                f"The model is a {self.architecture}, which cannot continue a text.",
                "use a language model, or ask this one for " + fix(outputs="logits") + ".",
            )
        KEYS.check(settings, file, _REMOVE)
        if samples:
            _SAMPLING.check({k: v for k, v in settings.items() if k in _SAMPLING}, file, _REMOVE)
        for key, value in settings.items():
            if key in _VALID and value is not None and not _VALID[key](value):
                raise configs.unsupported(key, value, file, "correct it in a local copy.")
            if key in _SEARCHES and value not in _SEARCHES[key] and not is_asked:
                raise self._other_search(key)

    def _other_search(self, key: str) -> ModelError:
        hint = Message("pass " + fix(outputs=spec_call("Generate")), " for the greedy text")
        if key == "do_sample":
            asked = spec_call("Generate", temperature=self.settings.get("temperature") or 1.0)
            hint = Message(hint, ", or " + fix(outputs=asked), " to sample as the model asks")
        what = {"do_sample": "sampling", "num_beams": "a beam search"}.get(key, "another search")
        return ModelError(
            f"The model asks for {what}, with {self.settings[key]!r} for {key} in {self.file}.",
            hint + ".",
        )

    def own_tokens(self) -> int:
        """Give the ``max_tokens`` that holds without ``Generate``."""
        most, length = self.settings.get("max_new_tokens"), self.settings.get("max_length")
        # Without an encoder, max_length counts the prompt, and is most often the model's context.
        most = most or (length - 1 if length and self.has_encoder else None) or DEFAULT_TOKENS
        return int(min(most, (self.has_encoder and self.positions) or MOST_TOKENS))

    def start(self) -> int:
        """Give the token with which the decoder behind an encoder starts."""
        for key in ("decoder_start_token_id", "bos_token_id"):
            if (token := self.settings.get(key)) is not None:
                return int(token)
        raise ModelError(
            f"The model has no decoder_start_token_id in {self.file}.",
            f"put the original model's {GENERATION_CONFIG} beside it.",
        )

    def rules(self, max_tokens: int, temperature: float, seed: int) -> Rules:
        given = {key: value for key, value in self.settings.items() if value is not None}
        first = given.get("bos_token_id" if given.get(_OLD_FORCED_FIRST) else "forced_bos_token_id")
        rules = Rules(
            max_tokens,
            _ids(given.get("eos_token_id", ())),
            repetition_penalty=given.get("repetition_penalty", 1),
            no_repeat_ngram_size=given.get("no_repeat_ngram_size", 0),
            encoder_no_repeat_ngram_size=given.get("encoder_no_repeat_ngram_size", 0),
            bad_words=tuple(map(_ids, given.get("bad_words_ids", ()))),
            min_length=0 if "min_new_tokens" in given else given.get("min_length", 0),
            min_new_tokens=given.get("min_new_tokens", 0),
            forced_first=first,
            suppressed=_ids(given.get("suppress_tokens", ())),
            suppressed_first=_ids(given.get("begin_suppress_tokens", ())),
            forced_last=min(_ids(given.get("forced_eos_token_id", ())), default=None),
        )
        if not temperature:
            return rules
        return rules._replace(
            temperature=temperature,
            seed=seed,
            top_k=given.get("top_k", _DEFAULT_TOP_K),
            top_p=given.get("top_p", 1),
            min_p=given.get("min_p", 0),
        )

    def shown(self, rules: Rules) -> list[Setting]:
        """List the rules that came from the file, for ``plan_``."""
        own = ("max_tokens", "temperature", "seed")
        return [
            (
                "end tokens" if name == "ends" else name.replace("_", " "),
                ", ".join(map(str, value[:8])) + ", ..." * (len(value) > 8)
                if isinstance(value, tuple)
                else str(value),
                self.file if name != "top_k" or "top_k" in self.settings else "the default",
            )
            for name, value in rules._asdict().items()
            if name not in own and value != Rules._field_defaults[name]
        ]


def _ids(given: Any) -> tuple[int, ...]:
    return (given,) if isinstance(given, int) else tuple(given)


def _read(bundle: Bundle) -> Saved:
    """As in transformers, config.json counts only without the newer file.

    Its ``task_specific_params`` were for the pipelines of transformers 4, and never count.
    """
    if bundle.embedded and not isinstance(bundle.source, InMemory):
        raise ModelError(
            f"The model came without its folder, so its {GENERATION_CONFIG} is not known.",
            "make the estimator anew from that folder.",
        )
    folders = bundle.folders([GENERATION_CONFIG, GENAI_CONFIG, configs.MODEL_CONFIG])
    network, genai = (
        configs.read_model_config(folders),
        configs.read_settings(folders, GENAI_CONFIG),
    )
    model, search = (_section(genai, name) for name in ("model", "search"))
    if configs.find(folders, GENERATION_CONFIG):
        file, settings = GENERATION_CONFIG, configs.read_settings(folders, GENERATION_CONFIG)
    elif genai:
        file, settings = GENAI_CONFIG, {k: v for k, v in search.items() if k not in _GENAI_ONLY}
        settings |= {key: model[key] for key in _GENAI_TOKENS if key in model}
        # There, a top_k of 1 is how a greedy search is written, and a top_p of 0 means none.
        for key, unset in (("top_k", 1), ("top_p", 0)):
            if settings.get(key) == unset:
                del settings[key]
    else:
        inner = (_section(network, name) for name in ("decoder", "generator", "text_config"))
        merged = next(filter(None, inner), {}) | {k: v for k, v in network.items() if v is not None}
        file, settings = configs.MODEL_CONFIG, {k: v for k, v in merged.items() if k in KEYS}
        if "eos_token_id" in network:
            settings.setdefault("eos_token_id", None)
    context = model.get("context_length")
    positions = position_count(network, 0) or (context if _is_length(context) else None)
    architecture = str((network.get("architectures") or [""])[0])
    return Saved(settings, file, positions, architecture)


def _section(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := settings.get(name), dict) else {}
