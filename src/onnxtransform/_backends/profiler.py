"""Time per operator, from ONNX Runtime's traces and from our own stages."""

import itertools
import json
import os
from collections import defaultdict
from pathlib import Path


class Profiler:
    """While one is in use, batches run one at a time, so that the times add up."""

    COLUMNS = ("operator", "kind", "calls", "seconds", "share")

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._sessions = itertools.count()
        self._times: dict[tuple[str, str], list[float]] = defaultdict(list)

    def add(self, operator: str, kind: str, seconds: float) -> None:
        self._times[operator, kind].append(seconds)

    def new_prefix(self) -> str:
        return os.path.join(self._folder, f"trace-{next(self._sessions)}")

    def add_trace(self, path: str) -> None:
        # Node names are written into the trace as they are, control characters and all.
        for event in json.loads(Path(path).read_text("utf-8"), strict=False):
            if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                self.add(event["args"]["op_name"], "ort", event["dur"] * 1e-6)
        os.remove(path)

    def records(self) -> list[tuple[str, str, int, float, float]]:
        total = sum(map(sum, self._times.values())) or 1
        found = [(*key, len(t), sum(t), sum(t) / total) for key, t in self._times.items()]
        return sorted(found, key=lambda record: -record[3])
