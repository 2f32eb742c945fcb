"""The rows of clusters.tsv: where a cluster lies, how large it is, and in which regions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode.config.values import SUBJECT, is_own
from fmridecode.errors import InputError
from fmridecode.records import Array, Run
from fmridecode.sources.listing import Findings
from fmridecode.sources.registration import check_template
from fmridecode.spaces.base import Space
from fmridecode.spaces.parcels import regions_in

_MOST_REGIONS = 4
_UNLABELLED = "unlabelled"


@dataclass(frozen=True, eq=False)
class ClusterPlaces:
    """`regions` has the features of each region of an atlas, and is empty without one."""

    space: Space
    regions: dict[str, Array]
    warnings: list[str]

    @classmethod
    def of(cls, space: Space, atlas: Path | None, runs: Sequence[Run] = ()) -> Self:
        if atlas is None:
            return cls(space, {}, [])
        if is_own(atlas):
            raise InputError(
                f"Here --atlas names the group's clusters, so it cannot have {SUBJECT}. Give one "
                "atlas in the maps' space."
            )
        check_template(atlas, runs, findings := Findings())
        # That some regions lie outside the mask is nothing to a table of clusters.
        return cls(space, regions_in(space, atlas, Findings()), findings.warnings)

    def row(self, number: int, members: Array, figures: dict[str, Any]) -> dict[str, Any]:
        """Of a cluster whose first member is its peak. The regions are long, and come last."""
        place = {"cluster": number, **self.space.peak(int(members[0]), members), **figures}
        if not self.regions:
            return place
        is_member = np.zeros(self.space.n_features, bool)
        is_member[members] = True
        shares = {name: is_member[own].sum() / len(members) for name, own in self.regions.items()}
        ranked = sorted(filter(shares.get, shares), key=lambda name: -shares[name])
        at_peak = (name for name in ranked if members[0] in self.regions[name])
        covered = [f"{name} ({max(shares[name], 0.01):.0%})" for name in ranked[:_MOST_REGIONS]]
        covered += [f"and {len(ranked) - len(covered):,} more"] if ranked[_MOST_REGIONS:] else []
        names = {"region": next(at_peak, _UNLABELLED), "regions": ", ".join(covered) or _UNLABELLED}
        return place | names
