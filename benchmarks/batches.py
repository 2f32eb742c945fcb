"""Our side of `benchmarks.loading --only batches`, which runs in a fresh process."""

from __future__ import annotations

import itertools
import json
import sys
import time

import fmridecode as fd
from benchmarks.peers import BATCH

_PASSES = 10


def samples_per_s(data: str, mask: str, prefetch: str | None = None) -> float:
    """In the second epoch. The first pays for any process, and for fresh memory."""
    study, depth = fd.open_study(data, mask=mask), int(prefetch) if prefetch else None
    study.prepare()
    with study.flow(BATCH, shuffle=True, repeat=_PASSES, prefetch=depth) as flow:
        batches = flow.generator()
        for _ in range(2):
            started = time.perf_counter()
            count = sum(len(x) for x, _ in itertools.islice(batches, len(flow)))
        return count / (time.perf_counter() - started)


if __name__ == "__main__":
    print(json.dumps({"samples_per_s": samples_per_s(*sys.argv[1:])}))
