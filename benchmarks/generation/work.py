"""Prompts with exact numbers of tokens, as ids for the peers and as a table for us."""

from typing import NamedTuple

import numpy as np


class Work(NamedTuple):
    rows: int
    shared: int
    own: int
    new: int

    def token_ids(self, choices=range(300, 30_000)):
        """The shared tokens, and each row's own. No two rows start with the same token."""
        random = np.random.default_rng(0)
        shared, own = (random.choice(choices, n) for n in (self.shared, (self.rows, self.own)))
        own[:, 0] = random.choice(choices, self.rows, replace=False)
        return shared.tolist(), own.tolist()
