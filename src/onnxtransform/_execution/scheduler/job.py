"""A batch of rows, as the runtime sees it."""

from typing import Any, Protocol


class Job(Protocol):
    """The runtime calls both methods on its own threads, so casting runs in parallel too."""

    def feeds(self) -> dict[str, Any]:
        """The model's inputs for this batch, in a dict that the runtime may change."""

    def finish(self, values: list[Any]) -> None:
        """Take the model's outputs, which are only valid during the call."""
