"""Every net beside tuned LDA, at 8 mm and on one split: python -m benchmarks.architectures"""

from __future__ import annotations

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import Trainer, parser_with_seeds
from benchmarks.measuring import public_data, quietly, table, workspace
from fmridecode.config.models import NETS

_MODELS = ["lda", *NETS]


def cells(trainer: Trainer, data: Path, seeds: list[int], **options: Any) -> list[object]:
    """The mean accuracy over the seeds, and the CPU seconds of one training."""
    started = time.process_time()
    results = [trainer.train(data, seed=seed, baselines="none", **options) for seed in seeds]
    seconds = (time.process_time() - started) / len(seeds)
    return [np.mean([result.accuracy for result in results]), round(seconds)]


def main() -> None:
    parser = parser_with_seeds(__doc__, [0])
    parser.add_argument("--only", nargs="+", choices=_MODELS, default=_MODELS)
    given = parser.parse_args()
    quietly()
    warnings.simplefilter("ignore")
    with workspace() as work:
        trainer = Trainer(work, given.toy)
        motor, pain = trainer.simulate(resolution=8), public_data("pain-maps/maps.tsv")
        z_scored = {"resolution": 8, "standardize_within": "subject"}
        # So that no row pays for the cleaning or the imports.
        trainer.train(motor, model="linear", epochs=1, baselines="none")
        trainer.train(pain, model="lda", baselines="none", **z_scored)
        rows = (
            [
                f"`{model}`",
                *cells(trainer, motor, given.seeds, model=model),
                *cells(trainer, pain, given.seeds, model=model, **z_scored),
            ]
            for model in given.only
        )
        table(["`--model`", "Simulated motor", "CPU s", "`pain-maps`, z-scored", "CPU s"], rows)


if __name__ == "__main__":
    main()
