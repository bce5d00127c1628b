"""Write a text for each row, as transformers' ``generate`` does, or a record of typed fields."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import COLUMN, Message, fix, spec_call
from onnxtransform._core.spec import Source
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.fitting import Choices
from onnxtransform._execution.decoding.decoder import Decoder
from onnxtransform._graph.decoder_signature import IDS, is_decoder
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.kind import Context
from onnxtransform._inputs.prompt.spec import Instructed, Prompt
from onnxtransform._inputs.text.binding import TextBinding
from onnxtransform._inputs.text.spec import Text
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.generation.base import DecodingTask
from onnxtransform._tasks.generation.configuration import GENERATION_CONFIG, Saved
from onnxtransform._tasks.generation.job import Job
from onnxtransform._tasks.generation.rules import Rules
from onnxtransform._tasks.generation.spec import Generate, checked_options
from onnxtransform._tasks.generation.text_jobs import COMPLETE, TEXT, Texts
from onnxtransform._tasks.task import Task
from onnxtransform._tasks.task_output import task_output_in


@dataclass(frozen=True, kw_only=True)
class Generation(DecodingTask):
    name = "generation"

    asked: dict[str, Any] | None = None
    """These are the options of ``Generate``, if the user passed it."""
    description: dict[str, Any] | None = None
    """This is its schema, in the one form that ``fields`` works with."""
    rules: dict[str, Any] = field(default_factory=dict)
    """``fit`` settles the fields of the ``Rules``."""
    first_tokens: Sequence[int] = ()
    """The decoder starts with these, if the rows go to an encoder."""

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        """A decoder on its own is an embedder, unless it is given a ``Prompt``."""
        if not configuration.has_encoder_and_decoder:
            return None
        return cls(files=files) if (files := configuration.decoder_graphs) else None

    @classmethod
    def read_ahead(cls, bundle: Bundle) -> None:
        Saved.of(bundle)

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple[Task, Choices]:
        if not isinstance(spec := task_output_in(choices.outputs), Generate):
            return self, choices
        asked, description = checked_options(spec), None
        if spec.schema is not None:
            from onnxtransform._tasks.generation.fields.schema import describe

            description = describe(spec.schema)
        return replace(self, asked=asked, description=description), choices

    def bound(self, source: Source, name: str, context: Context) -> tuple[Self, Binding]:
        if name != IDS or not isinstance(source, Text | Prompt):
            raise SchemaError(
                f"Text is generated from text, but model input {name!r} is fed by {source!r}.",
                Message(
                    "pass " + fix(inputs=spec_call("Prompt", "... {column} ...")),
                    " or " + fix(inputs=spec_call("Text", COLUMN)) + " to a language model.",
                ),
            )
        has_encoder = not is_decoder(context.prepared.graph)
        saved = Saved.of(context.bundle)._replace(has_encoder=has_encoder)
        rules = self._rules_of(saved)
        first = [saved.start()] if has_encoder else []
        if self.description:
            first += [rules.forced_first] if first and rules.forced_first is not None else []
            rules, source = rules.for_grammars(), self._with_fields(source)
        if first and saved.positions and len(first) + rules.max_tokens - 1 > saved.positions:
            most = saved.positions - len(first) + 1
            raise SchemaError(
                f"max_tokens is {rules.max_tokens}, but the model has positions for only {most}.",
                "pass " + spec_call("Generate", max_tokens=most) + ", or fewer.",
            )
        _, binding = super().bound(source, name, context)
        assert isinstance(binding, TextBinding)
        binding = within(binding, context, saved.positions, 0 if first else rules.max_tokens)
        context.read.extend(saved.shown(rules))
        return replace(self, rules=rules._asdict(), first_tokens=first), binding

    def _rules_of(self, saved: Saved) -> Rules:
        asked = self.asked or {"temperature": 0, "seed": 0, "stop": ()}
        saved.check(bool(self.asked), bool(asked["temperature"]))
        if "eos_token_id" not in saved.settings and not (asked["stop"] or self.description):
            raise ModelError(
                "The model's files have no eos_token_id, which says where a text ends.",
                Message(
                    f"put its {GENERATION_CONFIG} beside it, or name the end, as in ",
                    fix(outputs=spec_call("Generate", stop="\n")) + ".",
                ),
            )
        max_tokens = asked.get("max_tokens") or saved.own_tokens()
        return saved.rules(max_tokens, asked["temperature"], asked["seed"])

    def _with_fields(self, source: Text | Prompt) -> Text | Prompt:
        """Tell the model about the fields, and spell the examples' answers as it has to."""
        from onnxtransform._tasks.generation.fields.wording import instruction, written

        if not isinstance(source, Prompt) or not (fields := self.description):
            return source
        return Instructed.of(source, instruction(fields), functools.partial(written, fields))

    def job(self, decoder: Decoder, binding: TextBinding, shared: dict[Any, Any]) -> Job:
        rules = Rules(**self.rules)
        forced = (rules.forced_first or 0, *self.first_tokens)
        named = (*forced, *(token for word in rules.bad_words for token in word))
        if (largest := max(named)) >= decoder.vocabulary:
            raise ModelError(
                f"The model's settings for generation name the token {largest}, but it has only "
                f"{decoder.vocabulary}.",
                f"put its own {GENERATION_CONFIG} beside it.",
            )
        parts = decoder, binding, shared, rules, self.first_tokens
        if not self.description:
            return Texts(*parts, stop=self.asked["stop"] if self.asked else ())
        from onnxtransform._tasks.generation.records import Records

        return Records(*parts, description=self.description)

    def identity(self) -> dict[str, Any]:
        if not self.description:
            return super().identity()
        return {**super().identity(), "grammar": import_extra("llguidance", "generate").__version__}

    def result_types(self) -> dict[str, str]:
        if not self.description:
            return {TEXT: "string", COMPLETE: "bool"}
        from onnxtransform._tasks.generation.fields.columns import field_types

        return field_types(self.description)

    def for_pickles(self, parameters: dict[str, Any], fingerprint: str | None) -> dict[str, Any]:
        """A schema's classes may be of a script, which whoever loads the pickle does not have."""
        spec = task_output_in(parameters.get("outputs"))
        if not isinstance(spec, Generate) or spec.schema is None:
            return parameters
        return {**parameters, "outputs": spec._without_classes()}


def within(binding: TextBinding, context: Context, positions: int | None, new: int) -> TextBinding:
    """Leave room for the ``new`` tokens. A ``max_length`` of the user counts none of them."""
    most = binding.options["max_length"]
    if most and binding.options["length_given"]:
        most += new
    options = {**binding.options, "max_length": min(filter(None, (most, positions)), default=None)}
    return replace(binding, options=options).for_generation(context.prepared.shared, new)


TASK = Generation
