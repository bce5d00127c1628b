"""Read Whisper's own keys of ``generation_config.json``, and settle how a transcript starts."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from onnxtransform._core.errors import ModelError, SchemaError, short, suggestion
from onnxtransform._source import configs
from onnxtransform._tasks.generation.configuration import GENERATION_CONFIG, are_ids, is_count
from onnxtransform._tasks.transcripts.whisper.languages import CODES, code_of

FORCED = "forced_decoder_ids"
_NO_TIMESTAMPS = "no_timestamps_token_id"
_ORIGINAL = f"put the {GENERATION_CONFIG} of the Whisper model that it was made from beside it."
_CORRECT = "correct it in a local copy of that file."


def _is_table(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and are_ids([*value.values()])


def _are_forced(value: Any) -> bool:
    """Each entry is a position and its token. The positions count from 1, without a gap."""
    return isinstance(value, list) and all(
        isinstance(each, list) and len(each) == 2 and each[0] == position
        and (each[1] is None or is_count(each[1]))
        for position, each in enumerate(value, 1)
    )  # fmt: skip


_VALID: Mapping[str, Callable[[Any], bool]] = {
    **dict.fromkeys((_NO_TIMESTAMPS, "max_initial_timestamp_index"), is_count),
    **dict.fromkeys(("is_multilingual", "return_timestamps"), lambda v: isinstance(v, bool)),
    **dict.fromkeys(("lang_to_id", "task_to_id"), _is_table),
    "language": lambda v: isinstance(v, str),
    "task": ("transcribe", "translate").__contains__,
    FORCED: _are_forced,
}
KEYS = configs.Keys(
    handled=_VALID.keys(),
    # These serve the timing of words, and prompts.
    harmless=("alignment_heads", "num_frames", "prev_sot_token_id", "prompt_condition_type"),
    only={
        **dict.fromkeys(("condition_on_prev_tokens", "force_unique_generate_call"), (None, False)),
        **dict.fromkeys(("no_speech_threshold", "logprob_threshold"), (None,)),
        "compression_ratio_threshold": (None,),
        "return_token_timestamps": (None, False),
        # With this, transformers drops all of Whisper's keys.
        "_from_model_config": (None, False),
        # Other models may have these, which count from a start of one token.
        **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id"), (None,)),
        "force_bos_token_to_be_generated": (None, False),
        "min_new_tokens": (None, 0),
    },
)


class Opening(NamedTuple):
    """The tokens that come before a window's text, apart from the first and ``no_timestamps``."""

    languages: tuple[int, ...]
    """If there are any, the likeliest of these comes first."""
    tokens: tuple[int, ...]
    no_timestamps: int
    timed: bool
    """Whether even a recording of one window is written with timestamps."""
    latest_start: int | None


def read_opening(
    settings: Mapping[str, Any], old_forced: Any, stated: Any
) -> tuple[Opening, str | None]:
    """Give the opening and the code of its language, if that is not to be detected.

    ``old_forced`` comes from config.json, and ``stated`` is the language that the user gave.
    """
    own = _checked(settings)
    if stated is not None and (not isinstance(stated, str) or not stated):
        raise SchemaError(f"language={short(stated)} is not valid.", "pass a code, such as 'fr'.")
    languages = {code_of(token): number for token, number in own.get("lang_to_id", {}).items()}
    if own.get("is_multilingual") is False and stated is not None:
        if code_of(stated) != "en":
            raise SchemaError(
                f"language={short(stated)}, but the model knows only English.",
                "use a multilingual model, whose name does not end in '.en'.",
            )
        stated = None
    language, task = stated or own.get("language"), own.get("task")
    if language is None and task is None:
        forced = own.get(FORCED, old_forced) or []
        if not _are_forced(forced):
            raise configs.unsupported(FORCED, forced, configs.MODEL_CONFIG, _CORRECT)
        tokens = [token for _, token in forced] or [None]
    else:
        tokens = [None if language is None else _language_token(language, languages, bool(stated))]
        if (tasks := own.get("task_to_id", {})) or task:
            if (task := task or "transcribe") not in tasks:
                raise ModelError(f"The model has no token for the task {task!r}.", _ORIGINAL)
            tokens.append(tasks[task])
    code = next((code for code, token in languages.items() if token == tokens[0]), None)
    return Opening(
        languages=tuple(sorted({*languages.values()})) if tokens[0] is None else (),
        tokens=tuple(token for token in tokens if token not in (None, own[_NO_TIMESTAMPS])),
        no_timestamps=own[_NO_TIMESTAMPS],
        timed=own.get("return_timestamps", False),
        latest_start=own.get("max_initial_timestamp_index"),
    ), code


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in settings.items() if key in KEYS and value is not None}
    if _NO_TIMESTAMPS not in own or own.get("_from_model_config"):
        raise ModelError(
            f"The model has no {GENERATION_CONFIG} of its own with a {_NO_TIMESTAMPS}.", _ORIGINAL
        )
    KEYS.check(own, GENERATION_CONFIG, "remove it from a local copy of that file.")
    for key, is_valid in _VALID.items():
        if key in own and not is_valid(own[key]):
            raise configs.unsupported(key, own[key], GENERATION_CONFIG, _CORRECT)
    return own


def _language_token(language: str, languages: Mapping[str, int], is_stated: bool) -> int:
    if not languages:
        raise ModelError(f"The model has no lang_to_id in {GENERATION_CONFIG}.", _ORIGINAL)
    if (token := languages.get(code_of(language))) is not None:
        return token
    if not is_stated:
        raise configs.unsupported("language", language, GENERATION_CONFIG, _CORRECT)
    known = [*languages, *(name for name, code in CODES.items() if code in languages)]
    raise SchemaError(
        f"language={short(language)} is not one of the model's.", suggestion(language, known)
    )
