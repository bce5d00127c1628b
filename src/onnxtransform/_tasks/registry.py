"""The tasks. Each is the ``TASK`` of its module."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.task import Task

TASKS = [
    "onnxtransform._tasks.tensors",
    "onnxtransform._tasks.contributions.task",
    "onnxtransform._tasks.classify",
    "onnxtransform._tasks.entities",
    "onnxtransform._tasks.candidates.entailment",
    "onnxtransform._tasks.candidates.similarity",
    "onnxtransform._tasks.towers",
    "onnxtransform._tasks.answers.task",
    "onnxtransform._tasks.transcripts.task",
    "onnxtransform._tasks.objects.task",
    "onnxtransform._tasks.image_features",
    "onnxtransform._tasks.embed",
]
"""The first that knows a model by name takes it. The last takes any model."""


def _tasks() -> Iterator[type[Task]]:
    return (importlib.import_module(module).TASK for module in TASKS)


def task_by_name(bundle: Bundle) -> Task | None:
    """Give the task that the model's configuration names. A model in one file has none."""

    def read() -> dict[str, Any] | None:
        if not bundle.is_named:
            return None
        configuration = Configuration.of(bundle)
        task = next(filter(None, (each.of_model(configuration) for each in _tasks())))
        return replace(task, read=[*configuration.settings, *task.read]).to_plain()

    plain = bundle.reading("task", read)
    return task_from_plain(plain) if plain else None


def task_called(name: str) -> type[Task]:
    return next(each for each in _tasks() if each.name == name)


def task_from_plain(plain: dict[str, Any]) -> Task:
    return task_called(plain["name"]).from_plain(plain)
