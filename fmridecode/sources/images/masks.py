"""Which places a mask holds, where its values are more than 0 and 1."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmridecode.errors import InputError
from fmridecode.records import Array, Image
from fmridecode.sources.images import series

# Scaled integers are whole only up to this.
WHOLE = 1e-3
_NAMED_AS_PROBABILITY = re.compile(r"(?i)(?<!max)prob|pve|tpm|^m?w?c[1-6]\D")
# Percentages and bytes.
_HEIGHTS = (100, 255)
_FEWEST_GRADES = 12
_HIGHEST_T = 40


@dataclass(frozen=True)
class Mask:
    image: Image
    inside: Array
    # How it was read, where that is not plain.
    notes: list[str]


def read_mask(path: Path) -> Mask:
    """A probability map or an interpolated mask is cut at half its height."""
    image, values = single_map(path)
    positive = values > WHOLE * min(1, values.max())
    if not positive.any() or not np.ptp(values[positive]):
        return Mask(image, positive, [])
    is_whole = np.abs(values - np.rint(values)) <= WHOLE
    labels = np.unique(np.rint(values[is_whole & (values > 0.5)]))
    like_an_atlas = (
        f"The mask has {len(labels)} labels, like an atlas, and they are used as one mask. For a "
        "decoder per region use `fmridecode rois`; for the regions' means, --parcellate."
    )
    if is_whole.all() and len(labels) and not is_graded(path, values):
        return Mask(image, values > 0.5, [like_an_atlas] if len(labels) > 1 else [])
    is_percentage = _NAMED_AS_PROBABILITY.search(path.name) or _HIGHEST_T < values.max() <= 100
    # A thresholded statistic has nothing near 0.
    if not (is_whole.all() or is_percentage) and values[positive].min() > 1:
        return Mask(image, positive, [])
    is_atlas = len(labels) > 1 and not is_whole.all() and is_whole[positive].mean() > 0.3
    cut = float(labels[0] if is_atlas else values.max()) / 2
    inside = values >= cut
    note = (
        "The mask is graded, like a probability map or an interpolated mask, and is cut at "
        f"{cut:.3g}, half its height. That keeps {inside.sum():,} of the {positive.sum():,} values "
        "above 0. For another cut, give a binary mask."
    )
    return Mask(image, inside, [note, like_an_atlas] if is_atlas else [note])


def is_graded(path: Path, values: Array) -> bool:
    """Whether whole numbers are percentages or bytes of a probability, and not labels.

    Labels come in patches of one value. Grades change from voxel to voxel, by little, and
    fade out towards their rim.
    """
    numbers = np.rint(values)
    grades, counts = np.unique(numbers[numbers > 0], return_counts=True)
    if len(grades) < 2 or (height := grades[-1]) > max(_HEIGHTS):
        return False
    if _NAMED_AS_PROBABILITY.search(path.name) and height > _FEWEST_GRADES:
        return True
    if height in _HEIGHTS and len(grades) < height / 2 and counts.argmax() == len(counts) - 1:
        return True  # a plateau with an interpolated rim
    is_slope = (numbers > 0) & (numbers < height)
    steps = np.abs(np.diff(numbers))[is_slope[1:] & is_slope[:-1]]
    if len(grades) < _FEWEST_GRADES or counts.max() < 4 or not len(steps):
        return False
    rim = (numbers[1:] + numbers[:-1])[(numbers[1:] > 0) != (numbers[:-1] > 0)]
    fades_out = len(rim) > 0 and np.percentile(rim, 75) < 0.2 * height
    is_level = (steps == 0).mean()
    return bool(np.median(steps) < 0.15 * height and is_level < (0.7 if fades_out else 0.2))


def single_map(path: Path) -> tuple[Image, Array]:
    """One map, with 0 for NaN. The path may pick it from a file of several."""
    image = image_at(path)
    if image.n_volumes != 1:
        raise InputError(f"{path} has {image.n_volumes} volumes. Give a 3D image or one map.")
    return image, np.nan_to_num(series.first_row(image), posinf=0, neginf=0)


def image_at(path: Path) -> Image:
    files, index = series.maps_at(path.parent, path.name)
    whole = series.describe(files)[0]
    return whole if index is None else series.one_of(whole, index)
