"""`Neighbourhoods`: which features each decoder is fitted to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fmridecode.records import Array
from fmridecode.spaces.base import Space
from fmridecode.spaces.parcels import parcellated


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """`members` is sparse, with a row of features for each. Only regions have `names`."""

    space: Space
    members: Any
    names: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.members.shape[0])

    @property
    def sizes(self) -> Array:
        return np.diff(self.members.indptr)

    @property
    def adjacency(self) -> Any:
        """Of the centres. Regions have none."""
        return None if self.names else self.space.adjacency()

    def as_space(self) -> Space:
        """The space that has a feature for each neighbourhood that is not empty."""
        if not self.names:
            return self.space
        members = np.split(self.members.indices, self.members.indptr[1:-1])
        pairs = zip(self.names, members, strict=True)
        return parcellated(self.space, {name: own for name, own in pairs if len(own)})
