"""What the parts of each fold share, worked out afresh from the finished split."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd

from fmridecode.inference.exchangeability import UNITS
from fmridecode.inference.folds import Fold


def audit(
    folds: Sequence[Fold], table: pd.DataFrame, contents: Mapping[str, str]
) -> dict[str, list[str] | None]:
    """For each kind of unit, those that are in two parts of some fold. `None` if it is unknown."""
    units = {f"{kind}s": table[kind] for kind in UNITS} | {"images": table["run"].map(contents)}
    return {
        kind: sorted({name for fold in folds for name in fold.shared(of_row)})
        if of_row.notna().any()
        else None
        for kind, of_row in units.items()
    }
