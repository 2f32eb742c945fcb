"""Telling the user where a decoder is trained."""

from __future__ import annotations

from fmridecode._runtime.keras_import import import_keras
from fmridecode._runtime.progress import log
from fmridecode.decoders.base import Decoder
from fmridecode.runner.distributed import gpus


def announce_device(decoder: Decoder) -> None:
    log.info("Training on: %s.", decoder.device())
    if decoder.is_iterative:
        warn_of_unused_gpu()


def warn_of_unused_gpu() -> None:
    """The frameworks fall back on the CPU in silence, or in chatter that we hide."""
    import_keras()
    import keras

    from fmridecode.decoders.neural.backends.base import backend

    if not backend().gpus() and (advice := gpus.unused_gpu_advice(keras.backend.backend())):
        log.warning("%s", advice)
