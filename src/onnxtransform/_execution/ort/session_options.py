"""ONNX Runtime's SessionOptions from a plain dict."""

import os
from collections.abc import Mapping
from typing import Any

import onnxruntime as ort

from onnxtransform._core.errors import OnnxTransformError, short, suggestion
from onnxtransform._core.message import Parameter

_THREAD_COUNTS = {"intra_op_num_threads", "inter_op_num_threads"}
_LIBRARIES = "custom_op_libraries"
_ATTRIBUTES = [n for n, member in vars(ort.SessionOptions).items() if isinstance(member, property)]


def thread_counts(options: Mapping[str, Any] | None) -> set[str]:
    """The keys by which these options set the number of threads themselves."""
    return _THREAD_COUNTS.intersection(options or ())


def make_session_options(options: Mapping[str, Any]) -> Any:
    """A key is an attribute, a config key (which has a dot), or 'custom_op_libraries'."""
    result = ort.SessionOptions()
    for key, value in options.items():
        if key not in (*_ATTRIBUTES, _LIBRARIES) and "." not in str(key):
            raise OnnxTransformError(
                Parameter("session_options") + f" has the unknown key {key!r}.",
                suggestion(key, [*_ATTRIBUTES, _LIBRARIES]),
            )
        try:
            if key == _LIBRARIES:
                for path in [value] if isinstance(value, str | os.PathLike) else value:
                    result.register_custom_ops_library(os.fspath(path))
            elif key in _ATTRIBUTES:
                setattr(result, key, _attribute_value(type(getattr(result, key)), value))
            else:
                result.add_session_config_entry(
                    key, str(int(value) if isinstance(value, bool) else value)
                )
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise OnnxTransformError(
                Parameter("session_options") + f"[{key!r}]={short(value)} is not valid: "
                f"{str(error).splitlines()[0]}",
                "see ONNX Runtime's documentation of SessionOptions.",
            ) from None
    return result


def _attribute_value(kind: Any, value: Any) -> Any:
    members = getattr(kind, "__members__", None)
    if members is None:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    for name, member in members.items():
        if value in (name, int(member)) or (isinstance(value, kind) and value == member):
            return member
    raise ValueError(f"it must be one of {', '.join(members)}.")
