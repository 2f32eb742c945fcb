"""Plot accuracy against delay and block length. Writes sweep.tsv and sweep.png.

The test runs are set aside first, and each point is cross-validated among the others. So a setting
that is chosen here can still be tested, by `train` with the same data, settings file and seed.
Every point cuts the same cleaned runs from the cache.
"""

import argparse
import itertools
from pathlib import Path

import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

import fmridecode as fd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--config", type=Path, help="a settings file")
parser.add_argument("--data", type=Path, help="default: the settings file's, or simulated")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--delays", nargs="+", type=float, default=[0, 2.5, 5, 7.5, 10])
parser.add_argument("--blocks", nargs="+", type=int, default=[1, 4, 8])
parser.add_argument("--folds", type=int, default=3)
given = parser.parse_args()

whole = fd.open_study(given.data, config=given.config)
train, validation, test = whole.split()
options = {
    "runs": [run.name for run in train.runs + validation.runs],
    "config": given.config,
    "folds": given.folds,
    "baselines": "none",
    "controls": "none",
    "alignment": False,
    "quiet": True,
}
print(f"Set aside: {test}")
rows = []
for block, delay_s in itertools.product(given.blocks, given.delays):
    out = given.out / f"block-{block}_delay-{delay_s:g}"
    # With `resume`, running this again skips the points that are done.
    result = fd.train(given.data, block=block, hrf_delay=delay_s, out=out, resume=True, **options)
    rows.append((block, delay_s, result.accuracy, whole.simulated))
    print(result)
table = pd.DataFrame(rows, columns=["block", "hrf_delay", "accuracy", "simulated"])
table.to_csv(given.out / "sweep.tsv", sep="\t", index=False)

style.use("tableau-colorblind10")
figure = Figure(figsize=(6, 4), dpi=150, layout="constrained")
axes = figure.subplots()
for (block, points), marker in zip(table.groupby("block"), itertools.cycle("os^Dv")):
    axes.plot(points["hrf_delay"], points["accuracy"], marker=marker, label=f"block {block}")
axes.axhline(1 / len(whole.classes), color="grey", linestyle=":", label="chance")
axes.set(xlabel="Delay (s)", ylabel="Cross-validated accuracy", ylim=(0, 1.02))
axes.set_title(
    "Simulated data, without the test runs" if whole.simulated else "Without the test runs"
)
axes.legend()
figure.savefig(given.out / "sweep.png")
