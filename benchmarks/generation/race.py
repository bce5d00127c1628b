"""Time contenders in turn, each in a process of its own, and print their seconds and peaks."""

from typing import Any, NamedTuple

from benchmarks.harness import Child, alternate


class Outcome(NamedTuple):
    seconds: float
    peak: float
    result: Any


def race(title, contenders, rounds):
    """Each contender is the arguments of a ``Child``."""
    children = {name: Child(*arguments) for name, arguments in contenders.items()}
    seconds = alternate(children, rounds)
    print(title)
    for name, child in children.items():
        child.close()
        print(f"  {name:36} {seconds[name]:7.3f} s, peak {child.peak:5.0f} MiB", flush=True)
    return {name: Outcome(seconds[name], each.peak, each.result) for name, each in children.items()}
