"""The kind of input that ``Prompt`` stands for."""

import contextlib
import functools
from collections.abc import Hashable, Mapping
from dataclasses import fields
from typing import Any

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import option
from onnxtransform._core.spec import Spec
from onnxtransform._engine.binding import Binding
from onnxtransform._inputs.kind import Context, Kind
from onnxtransform._inputs.prompt.binding import PromptBinding
from onnxtransform._inputs.prompt.chat import (
    FILE,
    WITHOUT_CHAT,
    Chat,
    default_template,
    read_chat_template,
)
from onnxtransform._inputs.prompt.encoder import CellGuard
from onnxtransform._inputs.prompt.fitting import check_options, control_tokens, frame_of
from onnxtransform._inputs.prompt.spec import Prompt
from onnxtransform._inputs.prompt.template import DOUBLED, parse
from onnxtransform._inputs.text.configuration.files import NAME_A_TOKENIZER
from onnxtransform._inputs.text.configuration.settings import CONFIG
from onnxtransform._inputs.text.cuts import setting
from onnxtransform._inputs.text.encoder import shared_encoder
from onnxtransform._inputs.text.fitting import fit_text, id_input
from onnxtransform._inputs.text.kind import tokenizer_options
from onnxtransform._inputs.text.memory import TokenizerFinder
from onnxtransform._inputs.text.spec import Text
from onnxtransform._source.bundle import Bundle

_READING = "chat template"


class _PromptKind(Kind):
    sources = (Prompt,)
    bindings = (PromptBinding,)

    def bind(self, sources: Mapping[str, Prompt], context: Context) -> list[Binding]:
        import_extra("tokenizers", "generate")
        read = functools.partial(tokenizer_options, context.bundle)
        try:
            options = TokenizerFinder(read, context.settings, context.prepared.shared)(None)
        except ModelError as error:
            if error.hint != NAME_A_TOKENIZER:
                raise
            hint = "Prompt needs the model in a folder, with its tokenizer.json beside it."
            raise ModelError(error.cause, hint) from None
        return [_bind(name, source, options, context) for name, source in sources.items()]

    def spread(self, source: Prompt, context: Context) -> dict[str, Spec]:
        return {id_input(context.prepared.input_types): source}

    def read_ahead(self, bundle: Bundle, sources: list[Prompt], by_name: bool) -> None:
        if sources:
            with contextlib.suppress(ModelError):  # a fit that needs them says what is missing
                tokenizer_options(bundle, None)
                _chat_reading(bundle)


def _bind(name: str, spec: Prompt, options: dict[str, Any], context: Context) -> PromptBinding:
    check_options(spec)
    texts, names = parse(spec.template)
    named = [_column(each, context) for each in names]
    columns, shared = [*dict.fromkeys(named)], context.prepared.shared
    text = Text(columns[0], prompt="", overflow=spec.overflow)
    axis = context.batch_axes.get(name, 0)
    plain = fit_text(
        name, context.prepared, text, None, columns[:1], options, context.sources, axis
    )
    chat, source = _chat(spec, options, context)
    added = setting(options["definition"], "added_tokens", list)
    written = "\n".join([source, *(chat.samples() if chat else ()), *texts, spec.system or ""])
    controls = control_tokens(added, options.get("chat_control_tokens"), written)
    guard = CellGuard(shared_encoder(shared, plain.options), controls)
    frame = frame_of(spec, texts, named, guard, chat)
    frame |= {"places": [*map(columns.index, named)], "controls": controls}
    own = {each.name: getattr(plain, each.name) for each in fields(plain)}
    own["columns"] = tuple(columns)
    binding = PromptBinding(**own, frame=frame)
    least, most = binding.least_tokens(shared), binding.options["max_length"]
    if most and least > most:
        raise SchemaError(
            f"The prompt has {least - 1} tokens without its cells, but the model takes {most}.",
            "shorten the template, the system's text or the examples.",
        )
    return binding


def _column(name: str, context: Context) -> Hashable:
    """A column whose label is no string is named as that prints."""
    labels = (label for label in context.table.names if str(label) == name)
    label = name if name in context.index else next(labels, name)
    try:
        return context.index.resolve([label], "for the prompt")[0]
    except SchemaError as error:
        raise SchemaError(error.cause, error.hint + " Or " + DOUBLED, column=name) from None


def _chat(spec: Prompt, options: dict[str, Any], context: Context) -> tuple[Chat | None, str]:
    """Give the chat template to apply, and the text of any that the model has."""
    if not spec.chat:
        with contextlib.suppress(ModelError):
            return None, str(_chat_reading(context.bundle)["template"])
        return None, ""
    reading = _chat_reading(context.bundle)
    if source := default_template(reading):
        context.read.append((_READING, "applied", reading["file"]))
        return Chat(source, reading["file"], options.get("named_tokens", {})), source
    if spec.chat != "auto":
        raise ModelError(
            option(chat=True) + f" needs a chat template, but there is none in {FILE} or {CONFIG}.",
            "use a model that was tuned for chats, or " + WITHOUT_CHAT,
        )
    return None, ""


def _chat_reading(bundle: Bundle) -> dict[str, Any]:
    def read() -> dict[str, Any]:
        if not bundle.has_folder:
            cause = "The model came without its folder, so its chat template is not known."
            raise ModelError(cause, "make the estimator anew from that folder, or " + WITHOUT_CHAT)
        return read_chat_template(bundle.places()[0])

    return bundle.reading(_READING, read)


KIND = _PromptKind()
