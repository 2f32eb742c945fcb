"""What --from-model gains: python -m benchmarks.transfer

The default net goes from 20 simulated subjects to four, at 8 mm, and is tested on twelve more.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.accuracy import Trainer, parser_with_seeds
from benchmarks.measuring import quietly, table, workspace

# The sizes of each signal in the new subjects. In the first 20 it is 1.
EFFECTS = {"coupling": (1.0,), "amplitude": (0.4, 1.0)}


def rows(trainer: Trainer, signal: str, seeds: list[int]) -> Iterator[list[object]]:
    shared = {"resolution": 8, "signal": signal}
    source = trainer.train(trainer.simulate(seed=100, **shared), refit=True, baselines="none")
    start = {"from_model": source.folder}
    ways = [{"model": "lda"}, {}, start, start | {"freeze": "body"}]
    for effect in EFFECTS[signal]:
        accuracies = []
        for seed in seeds:
            data = trainer.simulate(subjects=16, effect=effect, seed=seed + 1, **shared)
            usual = {"seed": seed, "test_share": 0.75, "baselines": "none"}
            accuracies.append([trainer.train(data, **usual, **way).accuracy for way in ways])
        yield [f"{signal.capitalize()}, `--effect {effect:g}`", *np.mean(accuracies, axis=0)]


def main() -> None:
    parser = parser_with_seeds(__doc__, [0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=EFFECTS, default=list(EFFECTS))
    given = parser.parse_args()
    quietly()
    warnings.simplefilter("ignore")
    header = ["Simulated signal", "`lda`", "From scratch", "`--from-model`", "With `--freeze body`"]
    with workspace() as work:
        trainer = Trainer(work, given.toy)
        table(header, (row for signal in given.only for row in rows(trainer, signal, given.seeds)))


if __name__ == "__main__":
    main()
