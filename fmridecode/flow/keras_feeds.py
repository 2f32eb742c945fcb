"""A flow as a Keras `PyDataset`."""

from __future__ import annotations

from typing import Any

from fmridecode._runtime.keras_import import import_keras
from fmridecode.records import Array

import_keras()

import keras  # noqa: E402


class FlowDataset(keras.utils.PyDataset):
    def __init__(self, flow: Any, threads: int, depth: int) -> None:
        super().__init__(workers=threads, max_queue_size=depth)
        self._flow, self._epoch = flow, 0

    def __len__(self) -> int:
        return len(self._flow)

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        return self._flow.batch(index, self._epoch)

    def on_epoch_end(self) -> None:
        self._epoch += 1
