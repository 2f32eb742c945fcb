"""What the prefetch process runs. Its orders are one line of JSON on standard input."""

from __future__ import annotations

import json
import shutil
import sys

import numpy as np

from fmridecode._runtime.processes import exit_with_parent
from fmridecode.storage.entries import RunFile
from fmridecode.storage.server import Offer, serve
from fmridecode.storage.voxel_files import VoxelFiles


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    exit_with_parent(lambda: shutil.rmtree(orders["folder"], ignore_errors=True))
    runs = [RunFile(*run) for run in orders["runs"]]
    n_volumes = np.array([run.n_volumes for run in runs])
    offer = Offer(VoxelFiles(orders["kind"], runs), orders["token"], n_volumes, runs[0].n_columns)
    serve(offer, orders["address"], orders["threads"], lambda at: print(at, flush=True))


if __name__ == "__main__":
    main()
