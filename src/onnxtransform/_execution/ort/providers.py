"""Execution providers: the built-in ones, and plugins. None is ever dropped without a word."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnxruntime as ort

from onnxtransform._core.errors import (
    ModelError,
    OnnxTransformError,
    listing,
    short,
    suggestion,
)
from onnxtransform._core.message import Parameter, fix
from onnxtransform._core.notices import warn

CPU = "CPUExecutionProvider"
DIRECT_ML = "DmlExecutionProvider"
_LIBRARY = "library_path"
# Registering a plugin adds it to ONNX Runtime's list of devices, and maybe to its providers too.
_BUILT_IN = frozenset(ort.get_available_providers())


class Provider(NamedTuple):
    name: str
    options: dict[str, Any]


def resolve_providers(given: Any, fallback_to_cpu: bool) -> tuple[Provider, ...]:
    if given is not None and not isinstance(given, Sequence):
        raise _malformed(given)
    usable = []
    for item in [given] if isinstance(given, str) else given or []:
        match item:
            case str(name):
                options = {}
            case (str(name), Mapping() as mapping):
                options = dict(mapping)
            case _:
                raise _malformed(item)
        problem = _register(name, options.pop(_LIBRARY)) if _LIBRARY in options else ""
        if name in _BUILT_IN or _devices(name):
            usable.append(Provider(name, options))
            continue
        available = sorted(_BUILT_IN | {device.ep_name for device in ort.get_ep_devices()})
        hint = suggestion(name, [*available, *ort.get_all_providers()])
        if problem or name in ort.get_all_providers():
            hint = f"install a build or plugin that has it. Available: {listing(available)}."
        not_loaded(name, problem or "this ONNX Runtime does not have it", hint, fallback_to_cpu)
    return tuple(usable) or (Provider(CPU, {}),)


def not_loaded(name: str, reason: str, hint: str, fallback_to_cpu: bool) -> None:
    message = f"The provider {name!r} did not load: {reason.rstrip('.')}."
    if not fallback_to_cpu:
        raise ModelError(
            message, f"{hint} To run without it, pass " + fix(fallback_to_cpu=True) + "."
        )
    warn(f"{message} The model runs without it.")


def attach(providers: Sequence[Provider], options: Any) -> list[tuple[str, Any]] | None:
    """Add plugins to the session options, and return the session's ``providers`` argument."""
    if all(provider.name in _BUILT_IN for provider in providers):
        return [tuple(provider) for provider in providers]  # type: ignore[misc]
    for name, settings in providers:
        texts = {key: str(value) for key, value in settings.items()}
        if devices := _devices(name):
            options.add_provider_for_devices(devices[:1], texts)
        else:
            options.add_provider(name, texts)
    return None


def _devices(name: str) -> list[Any]:
    return [device for device in ort.get_ep_devices() if device.ep_name == name]


def _register(name: str, library: Any) -> str:
    """Load a plugin, and say why it would be missing if it is."""
    try:
        if not _devices(name):
            with contextlib.suppress(Exception):  # it is left over from a try that found no device
                ort.unregister_execution_provider_library(name)
            ort.register_execution_provider_library(name, os.fspath(library))
    except Exception as error:
        return str(error)
    return "its plugin offers no device on this machine"


def _malformed(value: Any) -> OnnxTransformError:
    return OnnxTransformError(
        f"{short(value)} is not valid in " + Parameter("providers") + ".",
        "pass a list of names or of (name, options) pairs.",
    )
