"""The run-time parameters, checked and resolved for this process."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxtransform._core.byte_sizes import parse_bytes
from onnxtransform._core.errors import OnnxTransformError, check_choice, listing, short, suggestion
from onnxtransform._core.message import InPython, Parameter
from onnxtransform._execution.ort.providers import resolve_providers
from onnxtransform._execution.ort.session import OrtSettings
from onnxtransform._execution.ort.session_options import make_session_options, thread_counts
from onnxtransform._platform import resources

_STREAM_OPTIONS: dict[str, tuple[Any, ...]] = {
    "prefetch": (True, False),
    "cache": (True, False),
    "activations": (None, "float16", "uint8"),
}


@dataclass(frozen=True)
class Settings:
    backend: str
    memory_limit: int
    limit_given: bool
    threads: int
    batch_size: int | None
    ort: OrtSettings
    prefetch: bool
    cache: bool
    activations: str | None


def resolve_settings(
    *,
    backend: Any = "auto",
    memory_limit: Any = None,
    stream_options: Any = None,
    threads: Any = None,
    batch_size: Any = "auto",
    providers: Any = None,
    fallback_to_cpu: Any = False,
    session_options: Any = None,
) -> Settings:
    check_choice(Parameter("backend"), backend, ("auto", "ort", "stream"))
    check_choice(Parameter("fallback_to_cpu"), fallback_to_cpu, (True, False))
    options = _as_dict("session_options", session_options)
    make_session_options(options)  # to refuse a bad one now
    if threads is not None and (counts := thread_counts(options)):
        raise OnnxTransformError(
            "Both "
            + Parameter("threads")
            + " and "
            + Parameter("session_options")
            + f" ({listing(counts)}) set the number of threads.",
            "keep one of the two.",
        )
    stream = _as_dict("stream_options", stream_options)
    for key, value in stream.items():
        if key not in _STREAM_OPTIONS:
            raise OnnxTransformError(
                Parameter("stream_options") + f" has the unknown key {key!r}.",
                suggestion(key, _STREAM_OPTIONS),
            )
        check_choice(Parameter("stream_options") + f"[{key!r}]", value, _STREAM_OPTIONS[key])
    given = memory_limit is not None
    return Settings(
        backend=backend,
        memory_limit=parse_bytes(memory_limit) if given else resources.default_memory_limit(),
        limit_given=given,
        threads=_count("threads", threads, None)
        or options.get("intra_op_num_threads")
        or resources.usable_cpus(),
        batch_size=_count("batch_size", batch_size, "auto"),
        ort=OrtSettings(resolve_providers(providers, fallback_to_cpu), fallback_to_cpu, options),
        **{key: stream.get(key, choices[0]) for key, choices in _STREAM_OPTIONS.items()},
    )


def _count(name: str, value: Any, default: str | None) -> int | None:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0:
        return int(value)
    if type(value) is type(default) and value == default:
        return None
    raise OnnxTransformError(
        Parameter(name) + f"={short(value)} is not valid.",
        "pass a positive integer" + InPython(f", or {default!r}") + ".",
    )


def _as_dict(name: str, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise OnnxTransformError(
            Parameter(name) + f"={short(value)} is not a dict.",
            "pass a plain dict, which can be pickled.",
        )
    return dict(value or {})
