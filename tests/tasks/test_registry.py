"""The registry imports no more tasks than it needs."""

import pytest

from onnxtransform._tasks import registry
from onnxtransform._tasks.embed import Embed
from onnxtransform._tasks.task import Task


@pytest.mark.parametrize("name", registry.TASKS)
def test_the_registry_says_what_the_task_does(name):
    task = registry.task_called(name)
    assert task.name == name
    assert (task.of_model.__func__ is Task.of_model.__func__) == (name in registry.ONLY_ON_REQUEST)


def test_unpickling_a_task_imports_no_other(monkeypatch):
    others = dict.fromkeys(registry.TASKS, "no_such_module")
    monkeypatch.setattr(registry, "TASKS", others | {"embed": registry.TASKS["embed"]})
    assert isinstance(registry.task_from_plain(Embed().to_plain()), Embed)
