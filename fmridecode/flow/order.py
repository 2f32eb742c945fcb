"""Which samples an epoch holds, and in what order: a pure function of the seed and the epoch."""

from __future__ import annotations

import numpy as np

from fmridecode.flow.options import FlowOptions
from fmridecode.records import Array

_ORDER = 10


def epoch_order(
    labels: Array, options: FlowOptions, epoch: int, runs: Array, runs_at_once: int | None
) -> Array:
    """Sample numbers, given each sample's class and run.

    With `runs_at_once`, samples mix only within pools of that many runs, so that a loader which
    reads whole runs reads each one once.
    """
    passes = []
    for repeat in range(options.repeat):
        random = np.random.default_rng([options.seed, _ORDER, epoch, repeat])
        ids = _balanced(labels, random) if options.balance else np.arange(len(labels))
        if options.shuffle:
            ids = random.permutation(ids)
            if runs_at_once is not None and len(ids):
                names, which = np.unique(runs, return_inverse=True)
                pools = random.permutation(len(names)) // runs_at_once
                ids = ids[np.argsort(pools[which[ids]], kind="stable")]
        passes.append(ids)
    return np.concatenate(passes)


def epoch_length(labels: Array, options: FlowOptions) -> int:
    counts = np.unique(labels, return_counts=True)[1]
    length = counts.max(initial=0) * len(counts) if options.balance else len(labels)
    return int(length) * options.repeat


def _balanced(labels: Array, random: np.random.Generator) -> Array:
    """Every sample at least once, and rarer classes repeated evenly up to the commonest."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    most = max(map(len, members), default=0)
    repeated = [np.resize(random.permutation(ids), most) for ids in members]
    return np.sort(np.concatenate([np.empty(0, int), *repeated]))
