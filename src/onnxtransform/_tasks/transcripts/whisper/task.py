"""Write what is said in each recording, with Whisper."""

from dataclasses import dataclass, replace
from typing import Any, Self

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.message import COLUMN, fix, spec_call
from onnxtransform._core.spec import Source
from onnxtransform._engine.binding import Binding
from onnxtransform._execution.decoding.decoder import Decoder
from onnxtransform._inputs.audio.extractor import LOG_MEL, PREPROCESSOR, WHISPER, size_in
from onnxtransform._inputs.audio.spec import Audio, WholeAudio
from onnxtransform._inputs.audio.spectrograms import SpectrogramBinding
from onnxtransform._inputs.kind import Context
from onnxtransform._source import configs
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.generation.base import DecodingTask
from onnxtransform._tasks.generation.configuration import GENERATION_CONFIG, Saved
from onnxtransform._tasks.generation.job import Job
from onnxtransform._tasks.generation.rules import Rules
from onnxtransform._tasks.generation.sampling import sampling_reserve
from onnxtransform._tasks.generation.task import Generation
from onnxtransform._tasks.generation.text_jobs import TEXT
from onnxtransform._tasks.transcripts.whisper import settings
from onnxtransform._tasks.transcripts.whisper.job import Lengths, Transcribing
from onnxtransform._tasks.transcripts.whisper.spellings import Spellings, read_spellings

_POSITIONS, _TOKENS = range(8, 2**16), range(1, 2**20)


@dataclass(frozen=True, kw_only=True)
class WhisperTranscripts(Generation):
    name = "whisper"

    positions: int
    spellings: tuple[bytes, bytes]
    old_forced: Any = None
    """These are the ``forced_decoder_ids`` of config.json."""
    opening: tuple[Any, ...] = ()
    """``fit`` settles the fields of the ``Opening``."""
    lengths: tuple[int | None, int | None] = (None, None)
    """``fit`` settles the limits on a window's new tokens, and on all of them."""

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        network = configuration.network
        if network.get("model_type") != WHISPER or not Generation.of_model(configuration):
            return None
        positions = size_in(network, "max_target_positions", 448, _POSITIONS, configs.MODEL_CONFIG)
        vocabulary = size_in(network, "vocab_size", 51865, _TOKENS, configs.MODEL_CONFIG)
        return cls(
            files=configuration.decoder_graphs,
            positions=positions,
            spellings=read_spellings(configuration.places, vocabulary),
            old_forced=network.get(settings.FORCED),
        )

    def bound(self, source: Source, name: str, context: Context) -> tuple[Self, Binding]:
        if not isinstance(source, Audio):
            raise SchemaError(
                f"Whisper transcribes recordings, but model input {name!r} is fed by {source!r}.",
                "pass " + fix(inputs=spec_call("Audio", COLUMN)) + ".",
            )
        asked = self.asked or {}
        if given := "a schema" if self.description else "stop" if asked.get("stop") else None:
            raise SchemaError(
                f"Generate has {given}, but Whisper writes only what it hears, and all of that.",
                "leave it out. For fields, pass the transcripts to a language model afterwards.",
            )
        _, binding = DecodingTask.bound(self, WholeAudio(**vars(source)), name, context)
        if not isinstance(binding, SpectrogramBinding):
            raise ModelError(
                f"The model's {PREPROCESSOR} is not that of a {LOG_MEL}.", "put its own beside it."
            )
        saved = Saved.of(context.bundle)
        opening, code = settings.read_opening(saved.settings, self.old_forced, source.language)
        common = {key: value for key, value in saved.settings.items() if key not in settings.KEYS}
        saved = saved._replace(settings=common)
        temperature = asked.get("temperature", 0)
        saved.check(bool(asked), bool(temperature))
        rules = saved.rules(self.positions, temperature, asked.get("seed", 0))
        most_new = asked.get("max_tokens") or common.get("max_new_tokens")
        if len(rules.ends) != 1:
            raise configs.unsupported("eos_token_id", common.get("eos_token_id"), saved.file)
        if language := code or (opening.languages and "detected for each row"):
            context.read.append(("language", language, "" if source.language else saved.file))
        context.read.extend(saved.shown(rules))
        return replace(
            self,
            rules=rules._asdict(),
            first_tokens=[saved.start()],
            opening=tuple(opening),
            lengths=(most_new, common.get("max_length")),
        ), binding

    def job(self, decoder: Decoder, binding: Any, shared: dict[Any, Any]) -> Job:
        rules, opening, size = (
            Rules(**self.rules),
            settings.Opening(*self.opening),
            decoder.vocabulary,
        )
        spellings = Spellings(*self.spellings, opening.no_timestamps + 1)
        named = *self.first_tokens, *opening.languages, *opening.tokens, opening.no_timestamps
        named += (
            *rules.ends,
            *rules.suppressed,
            *rules.suppressed_first,
            *sum(rules.bad_words, ()),
        )
        if not max(named) < size <= len(spellings) or len(opening.tokens) + 3 >= self.positions:
            raise ModelError(
                f"The model has {size} tokens and {self.positions} positions, which does not fit "
                f"its {configs.MODEL_CONFIG} or its {GENERATION_CONFIG}.",
                "put its own files beside it.",
            )
        lengths = Lengths(self.positions, *self.lengths)
        parts = binding, self.first_tokens[0], opening, rules, lengths, spellings
        return Transcribing(*parts, bool(self.asked), sampling_reserve(rules, size))

    def result_types(self) -> dict[str, str]:
        return super().result_types() if self.asked else {TEXT: "string"}


TASK = WhisperTranscripts
