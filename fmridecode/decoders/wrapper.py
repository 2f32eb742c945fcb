"""`Wrapper`: a decoder that changes what another one is given, or what it gives."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

from fmridecode.decoders.base import Decoder


class Wrapper(Decoder):
    """Its name, its model and its file are those of `inner`."""

    inner: Decoder

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    @property
    def model(self) -> Any:
        return self.inner.model

    @property
    def choices(self) -> dict[str, Any]:
        return self.inner.choices

    @property
    def temperature(self) -> float:
        return self.inner.temperature

    @property
    def steps(self) -> list[Any]:
        return self.inner.steps

    @property
    def core(self) -> Decoder:
        return self.inner.core

    def around(self, other: Decoder) -> Decoder:
        return self.inner.around(other)

    def device(self) -> str:
        return self.inner.device()

    def save(self, folder: Path) -> Path | None:
        return self.inner.save(folder)

    @classmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        raise NotImplementedError("The inner decoder is loaded, and its fold's record wraps it.")
