"""The tasks. Each is the ``TASK`` of its module."""

import importlib
from dataclasses import replace
from typing import Any

from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.task import Task

TASKS = {
    "tensors": "onnxtransform._tasks.tensors",
    "contributions": "onnxtransform._tasks.contributions.task",
    "classify": "onnxtransform._tasks.classify",
    "entities": "onnxtransform._tasks.entities",
    "entailment": "onnxtransform._tasks.candidates.entailment",
    "similarity": "onnxtransform._tasks.candidates.similarity",
    "likelihood": "onnxtransform._tasks.candidates.likelihood",
    "towers": "onnxtransform._tasks.towers",
    "answers": "onnxtransform._tasks.answers.task",
    "transcripts": "onnxtransform._tasks.transcripts.task",
    "whisper": "onnxtransform._tasks.transcripts.whisper.task",
    "generation": "onnxtransform._tasks.generation.task",
    "objects": "onnxtransform._tasks.objects.task",
    "image features": "onnxtransform._tasks.image_features",
    "embed": "onnxtransform._tasks.embed",
}
"""Each task's name leads to its module.

The first that knows a model by name takes it. The last takes any model.
"""
ONLY_ON_REQUEST = {"tensors", "contributions", "entailment", "similarity", "likelihood"}
"""No configuration names these, so they are not imported to be asked."""


def task_by_name(bundle: Bundle) -> Task | None:
    """Give the task that the model's configuration names. A model in one file has none."""

    def read() -> dict[str, Any] | None:
        if not bundle.is_named:
            return None
        configuration = Configuration.of(bundle)
        tasks = (task_called(name) for name in TASKS if name not in ONLY_ON_REQUEST)
        task = next(filter(None, (each.of_model(configuration) for each in tasks)))
        return replace(task, read=[*configuration.settings, *task.read]).to_plain()

    plain = bundle.reading("task", read)
    return task_from_plain(plain) if plain else None


def task_called(name: str) -> type[Task]:
    task: type[Task] = importlib.import_module(TASKS[name]).TASK
    return task


def task_from_plain(plain: dict[str, Any]) -> Task:
    return task_called(plain["name"]).from_plain(plain)
