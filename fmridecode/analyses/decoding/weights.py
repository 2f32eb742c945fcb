"""`Result.weights`: a linear decoder as images and biases."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.result import Result
from fmridecode.decoders.base import Decoder
from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.spaces.base import Space
from fmridecode.spaces.volume import VolumeSpace
from fmridecode.targets.base import Target

_PROBES, _TOLERANCE = 4, 0.01


class Weights(NamedTuple):
    """What `Result.weights` returns.

    A sample's dot product with an image, plus its bias, is the class's decision value `d_<class>`;
    or the prediction of a continuous target.

    Attributes:
        images: By class, or under the target's name, as `Study.to_image` gives them. One that
            weighs each volume of a window, and not their mean, is 4D; or, off a grid, a list.
        biases: By the same names.
    """

    images: dict[str, Any]
    biases: dict[str, float]


def weights_of(result: Result, fold: int) -> Weights:
    space, target, about = result.space, result.target, result.record["decoder"]
    if about["loader"]:
        raise InputError(
            f"The decoder of {result.folder} weighs what its loader {about['loader']} gives, and "
            "not places in the brain. See result.model()."
        )
    decoder = result.decoder(fold, 1)
    block = result.chosen(fold).get("block", result.settings.block)
    form = decoder.linear_form(space, target)
    if form is None or not _reproduces(decoder, *form, space, target, block):
        raise InputError(
            f"The {about['name']} of {result.folder} is not a linear decoder that images could "
            "hold. Train with --model lda, svm, ridge or logistic, or see `explain` for its maps."
        )
    if covariates := result.settings.covariates:
        log.warning(
            "These weights are for samples with %s regressed out. For others, use `predict`.",
            listed(covariates),
        )
    if result.settings.hyperalign or result.settings.calibrate:
        where = "in the common space" if result.settings.hyperalign else "without any calibration"
        log.warning("These weights are the group's, %s. For a person's data, use `predict`.", where)
    slopes, bias = (part / decoder.temperature for part in form)
    flat, bias = (
        target.decisions(rows, np.zeros(1)) for rows in (slopes.reshape(-1, len(bias)), bias[None])
    )
    images = [_image(space, own) for own in np.moveaxis(flat.reshape(slopes.shape), 2, 0)]
    names = target.outputs
    return Weights(
        dict(zip(names, images, strict=True)), dict(zip(names, bias[0].tolist(), strict=True))
    )


def _reproduces(
    decoder: Decoder, slopes: Array, bias: Array, space: Space, target: Target, block: int
) -> bool:
    """Check the linear form against the decoder on random probes, where no softmax saturates."""
    scores, random = decoder.window_scorer(space, target), np.random.default_rng(0)
    in_time = np.broadcast_to(slopes * slopes.shape[1] / block, (len(slopes), block, len(bias)))
    flat = target.contrasts(in_time.reshape(-1, len(bias)).astype(float))
    offset, inverse = target.contrasts(bias[None])[0], np.linalg.pinv(flat.T @ flat, 1e-8)
    for _ in range(_PROBES):
        window = random.standard_normal(len(flat))
        if target.kind == "classes":  # moved until the scores are near 1
            wanted = random.standard_normal(len(bias))
            window += flat @ inverse @ (wanted - offset - window @ flat)
        actual = scores(window.reshape(-1, block).astype(np.float32))
        error = target.contrasts(actual[None])[0] - offset - window @ flat
        scale = 1.0 if target.kind == "classes" else np.linalg.norm(flat)
        if np.abs(error).max() > _TOLERANCE * scale + 1e-6 * np.abs(offset).max():
            return False
    return True


def _image(space: Space, weights: Array) -> Any:
    """From (features, time or 1)."""
    if weights.shape[1] == 1:
        return space.to_image(weights[:, 0])
    if isinstance(space, VolumeSpace):
        return space.to_image(weights)
    return [space.to_image(each) for each in weights.T]
