"""What steers the writing of one sequence, such as a grammar or Whisper's timestamps."""

from collections.abc import Sequence

from onnxtransform._core.types import Array


class Guide:
    """As it stands, it allows anything.

    Before each token that the model chooses, it is asked for ``forced``, ``done`` and ``allowed``.
    Then come the pass, ``change`` and ``accept``.
    """

    def forced(self) -> Sequence[int]:
        """Give the tokens that have to come next, and take them as accepted. They are prefill."""
        return ()

    @property
    def done(self) -> bool:
        """Whether the text is complete, although no end token has come."""
        return False

    def allowed(self) -> Array | None:
        """Give the only tokens that may come next, in ascending order, if they are few."""
        return None

    def change(self, logits: Array) -> None:
        """Change all the vocabulary's logits in place. This is skipped if few were ``allowed``."""
        return

    def accept(self, token: int) -> None:
        """Take the token that was chosen, unless that is an end token."""
        return
