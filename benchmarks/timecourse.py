"""Decoding at each lag of a real study: python -m benchmarks.timecourse"""

from __future__ import annotations

import fmridecode as fd
from benchmarks.measuring import public_data, quietly, table, workspace


def main() -> None:
    quietly()
    with workspace() as work:
        options = {"lags": (-4, 16), "correction": "cluster", "report": False, "quiet": True}
        lags = fd.timecourse(public_data("living-objects"), out=work / "out", **options).group
    table(
        ["Lag, s", *(f"{lag:g}" for lag in lags["lag_s"])],
        [
            ["Balanced accuracy", *(f"{score:.2f}" for score in lags["balanced_accuracy"])],
            ["In a significant cluster", *("yes" if p <= 0.05 else "" for p in lags["p_fwe"])],
        ],
    )


if __name__ == "__main__":
    main()
