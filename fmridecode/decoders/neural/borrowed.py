"""`BorrowedNet`: a net that is its user's, and so is never changed."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from fmridecode.decoders.neural.decoder import NeuralDecoder
from fmridecode.errors import InputError
from fmridecode.nets.saving import check_config
from fmridecode.samples.base import Samples


@dataclass(frozen=True, eq=False)
class BorrowedNet(NeuralDecoder):
    """The copy that is loaded from its file is an ordinary `NeuralDecoder`."""

    @property
    def choices(self) -> dict[str, Any]:
        return {"parameters": int(self.net.count_params())}

    def shuffled_scores(self, samples: Samples, seeds: range) -> None:
        return None

    def save(self, folder: Path) -> Path | None:  # type: ignore[override]
        """Unless loading it would run code, as a `Lambda` layer's or an unregistered one's."""
        try:
            check_config(keras.saving.serialize_keras_object(self.net), self.net.name)
        except (InputError, NotImplementedError, TypeError, ValueError):
            return None
        return super().save(folder)
