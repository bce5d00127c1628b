"""The kind of input that ``Text`` stands for."""

import contextlib
import functools
import hashlib
from collections.abc import Hashable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import fix, spec_call
from onnxtransform._core.spec import Spec
from onnxtransform._engine.binding import Binding
from onnxtransform._inputs.kind import Context, Kind
from onnxtransform._inputs.tabular.spec import Constant
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.configuration.definitions import of_object
from onnxtransform._inputs.text.configuration.files import StandIn, read_tokenizer
from onnxtransform._inputs.text.fitting import (
    OFFSETS,
    fit_text,
    id_input,
    is_bag_of_tokens,
    split_constant,
)
from onnxtransform._inputs.text.memory import TokenizerFinder
from onnxtransform._inputs.text.spec import Text
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.hub import is_on_hub


class _TextKind(Kind):
    sources = (Text,)
    bindings = (TextBinding,)
    usual_input, cells = "input_ids", "text"

    def bind(self, sources: Mapping[str, Text], context: Context) -> list[Binding]:
        import_extra("tokenizers", "text")  # first, since no other fix helps without it
        prepared, read = context.prepared, functools.partial(tokenizer_options, context.bundle)
        find_tokenizer = TokenizerFinder(read, context.settings, prepared.shared)
        parts = {name: split_constant(source) for name, source in sources.items()}
        return [
            fit_text(
                name,
                prepared,
                sources[name],
                first_text,
                _columns(name, columns, context),
                find_tokenizer(sources[name].tokenizer),
                context.sources,
                context.batch_axes.get(name, 0),
            )
            for name, (first_text, columns) in parts.items()
        ]

    def spread(self, source: Text, context: Context) -> dict[str, Spec]:
        if context.by_name and is_bag_of_tokens(context.prepared.graph):
            return {self.usual_input: source, OFFSETS: Constant(np.zeros(1, np.int64))}
        return {id_input(context.prepared.input_types): source}

    def read_ahead(self, bundle: Bundle, sources: list[Text], by_name: bool) -> None:
        for given in [source.tokenizer for source in sources] or [None]:
            with contextlib.suppress(ModelError):  # a fit that needs it says that it is missing
                tokenizer_options(bundle, given)


def _columns(name: str, given: Any, context: Context) -> list[Hashable]:
    """The first of a pair that is no column may be meant as the text itself."""
    try:
        return context.columns(name, given)
    except SchemaError as error:
        match given:
            case [str() as first, second] if first == error.column and first not in context.index:
                pair = fix(inputs=[spec_call("Constant", first), second])
                hint = "if that is the text for all rows, pass " + pair + "; " + error.hint
                raise SchemaError(error.cause, hint, column=first) from None
        raise


def tokenizer_options(
    bundle: Bundle, given: Any, stand_in: StandIn = lambda _: None
) -> dict[str, Any]:
    """Give the options of the tokenizer that ``Text`` names, or of the model's own."""
    name = given.as_posix() if isinstance(given, PurePath) else "" if given is None else str(given)
    if held := of_object(given):
        name = hashlib.sha256(repr(held).encode()).hexdigest()

    def read() -> dict[str, Any]:
        places, original = bundle.places() if bundle.has_folder else (None, None)
        return read_tokenizer(given, places, original, stand_in)

    is_local = given is not None and not is_on_hub(given)
    return bundle.reading(f"tokenizer:{name}", read, outside=is_local)


KIND = _TextKind()
