"""Each net's training speed on whatever device and backend Keras has. It needs only Keras.

The batches are noise with one bright cube per class, which every net should learn to place.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from benchmarks.measuring import table
from fmridecode.config.models import NETS
from fmridecode.nets import build_model
from fmridecode.nets.saving import load_model, save_model

_CLASSES, _BATCH, _DISTINCT = 5, 32, 8


def batch(shape: list[int], seed: int) -> tuple[Any, Any]:
    random = np.random.default_rng(seed)
    x, labels = random.standard_normal((_BATCH, *shape), np.float32), np.arange(_BATCH) % _CLASSES
    side = max(1, shape[0] // _CLASSES)
    for sample, label in zip(x, labels, strict=True):
        sample[label * side : (label + 1) * side, :side, :side] += 1.5
    return x, np.eye(_CLASSES, dtype=np.float32)[labels]


def measure(name: str, batches: list[Any], steps: int) -> list[Any]:
    (held_x, held_y), *known = batches
    keras.utils.set_random_seed(0)
    model = build_model("3d", held_x.shape[1:], _CLASSES, name)
    for x, y in known[:2]:  # compiles the step
        model.train_on_batch(x, y)
    started = time.perf_counter()
    for step in range(steps):
        model.train_on_batch(*known[step % len(known)])
    speed = steps * _BATCH / (time.perf_counter() - started)
    p = np.asarray(model.predict_on_batch(held_x))
    with tempfile.TemporaryDirectory() as work:
        save_model(model, Path(work, "model.keras"))
        again = np.asarray(load_model(Path(work, "model.keras")).predict_on_batch(held_x))
    accuracy = float(np.mean(p.argmax(axis=1) == held_y.argmax(axis=1)))
    return [
        f"`{name}`",
        f"{speed:,.0f}",
        f"{model.count_params():,}",
        accuracy,
        f"{abs(p - again).max():.1g}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(NETS))
    parser.add_argument("--shape", nargs=4, type=int, default=[38, 46, 40, 8])
    parser.add_argument("--steps", type=int, default=100)
    given = parser.parse_args()
    # On the device already, so that the figure is the net's and not the transfer's.
    batches = [batch(given.shape, seed) for seed in range(_DISTINCT + 1)]
    batches[1:] = [tuple(map(keras.ops.convert_to_tensor, pair)) for pair in batches[1:]]
    print(
        f"Keras {keras.__version__} on {keras.backend.backend()}; simulated samples {given.shape}"
    )
    rows = [measure(name, batches, given.steps) for name in given.models]
    table(["Model", "Samples/s"], (row[:2] for row in rows))
    checks = ["Model", "Weights", "Held-out accuracy", "Change on reload"]
    table(checks, ([name, *rest] for name, _, *rest in rows))


if __name__ == "__main__":
    main()
