"""Does a model of a large study help a small one? Trains the small one both ways."""

import argparse
from pathlib import Path

import fmridecode as fd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", type=Path, help="the large study")
parser.add_argument("target", type=Path, help="the small one, of other people")
parser.add_argument("--config", type=Path, help="a settings file for both")
parser.add_argument("--out", type=Path, required=True)
given = parser.parse_args()

source = fd.train(given.source, config=given.config, out=given.out / "source")
shared = {"config": given.config, "block": source.settings.block}
scratch = fd.train(given.target, out=given.out / "scratch", **shared)
transferred = fd.train(
    given.target,
    from_model=source.folder,
    freeze="body",
    fine_tune_epochs=2,
    out=given.out / "transferred",
    **shared,
)
print(f"From scratch: {scratch}\nTransferred:  {transferred}")
