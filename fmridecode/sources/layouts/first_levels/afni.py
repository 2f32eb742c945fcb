"""AFNI's first levels: a bucket of 3dDeconvolve or 3dREMLfit, whose sub-bricks have labels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from fmridecode.errors import InputError
from fmridecode.sources.images.afni import (
    attributes,
    brick_labels,
    least_squares_twin,
    may_have_attributes,
)
from fmridecode.sources.layouts.first_levels import base
from fmridecode.sources.layouts.first_levels.afni_design import Design, design_of
from fmridecode.sources.layouts.first_levels.base import Estimate, FirstLevel, Tool

_BRICK = re.compile(r"(.+)#(\d+)_(Coef|Tstat)")
_ENDING = re.compile(r"(\+(orig|acpc|tlrc))?\.(HEAD|nii|nii\.gz)$")
_OF_GROUP = re.compile(r"3d(ttest|MEMA|MVM|LME|ANOVA)")
# The labels of 3dttest++ and of 3dMEMA.
_GROUP_BRICKS = re.compile(r".+_mean~.+_(Tstat|Zscr)|.+:b~.+:t")
_DRIFT = re.compile(r"Run#\d+Pol")
# Response models of one amplitude, and those whose further functions are derivatives.
_AMPLITUDE = re.compile(r"(dm)?U?BLOCK|GAM|TWOGAM|WAV|MION|SPMG1?(\(|$)")
_INFORMED = re.compile(r"SPMG([23])")
# afni_proc.py's masks, from the tightest.
_MASKS = ("mask_epi_anat.*", "full_mask.*")


class Afni(Tool):
    name = "AFNI"
    usual_statistic = "beta"
    nouns: ClassVar = {"beta": "coefficients", "contrast": "GLT coefficients", "t": "t maps"}

    def results_in(self, folder: Path, files: list[Path]) -> Iterator[Path]:
        """3dREMLfit's bucket stands in for that of 3dDeconvolve, which afni_proc.py keeps too."""
        buckets = [path for path in files if may_have_attributes(path) and _is_bucket(path)]
        superseded = {least_squares_twin(path) for path in buckets if "_REML" in path.name}
        return (path for path in buckets if path not in superseded)

    def place_of(self, result: Path) -> Path:
        name = re.sub(r"^stats?([\W_]|$)|_REML", "", _ENDING.sub("", result.name))
        name = re.sub(r"^r(?=\d+$)", "run", name)  # afni_proc.py calls its runs r01, r02, ...
        return result.with_name(name) if name else result.parent

    def read(self, result: Path, statistic: str, space: str | None) -> FirstLevel:
        about = attributes(result)
        labels = brick_labels(about)
        bricks = {n: match.groups() for n, s in enumerate(labels) if (match := _BRICK.fullmatch(s))}
        if not bricks:
            raise base.NoFirstLevelError(
                f"{result} is a second level, whose maps are of the group. Give the subjects' own "
                "buckets."
            )
        columns = [f"{name}#{number}" for name, number, _ in bricks.values()]
        design = design_of(result, about.get("HISTORY_NOTE", ""), columns)
        level = FirstLevel(
            mask=_mask(result),
            is_one_run=design.n_runs == 1,
            frame=() if "+orig" in result.name else None,
        )
        _learn_contrasts(result, design, level)
        wanted = "Tstat" if statistic == "t" else "Coef"
        sizes = Counter(name for name, _, kind in bricks.values() if kind == wanted)
        design.baseline |= base.confounds_among(sizes.keys() - design.models.keys())
        for index, (name, number, kind) in bricks.items():
            is_contrast = name.endswith("_GLT") or name in design.contrasts
            if kind != wanted:
                continue
            if is_contrast != (statistic == "contrast"):
                if is_contrast:
                    level.left_out.append((name.removesuffix("_GLT"), "GLT"))
            elif why_not := _why_not(result, name, int(number), sizes[name], design, is_contrast):
                level.left_out.append((name, why_not))
            else:
                run = design.runs.get(f"{name}#{number}")
                level.estimates.append(Estimate(result, name.removesuffix("_GLT"), index, run))
        if not level.estimates:
            raise InputError(
                f"{result} has no {self.nouns[statistic]} of a condition. Choose another "
                "--statistic, or fit it again with -tout or -gltsym."
            )
        return level


def _is_bucket(path: Path) -> bool:
    try:
        about = attributes(path)
    except InputError:  # some other dataset's fault is not the study's
        return path.name.startswith("stats")
    labels = about.get("BRICK_LABS", "")
    is_of_group = _GROUP_BRICKS.match(labels) or _OF_GROUP.search(about.get("HISTORY_NOTE", ""))
    bricks = brick_labels(about)
    has_estimates = len(bricks) > 1 and any(map(_BRICK.fullmatch, bricks))
    return bool(labels and is_of_group) or has_estimates


def _learn_contrasts(bucket: Path, design: Design, level: FirstLevel) -> None:
    """3dREMLfit labels a GLT like a stimulus. 3dDeconvolve adds `_GLT`."""
    if (twin := least_squares_twin(bucket)) == bucket:
        return
    if twin.exists():
        labels = brick_labels(attributes(twin))
        design.contrasts |= {label.partition("_GLT#")[0] for label in labels if "_GLT#" in label}
        level.left_out.append((twin.name, "bucket that 3dREMLfit's stands in for"))
    elif not (design.models or design.contrasts):
        level.warnings.append(
            "3dREMLfit labels GLTs like conditions, and no .xmat.1D is here to tell them apart. "
            "If there are any, name the conditions in --conditions."
        )


def _why_not(
    bucket: Path, name: str, number: int, size: int, design: Design, is_contrast: bool
) -> str | None:
    """`number` counts a stimulus's `size` columns: basis functions, modulators or trials."""
    if is_contrast:
        return base.F_TEST if size > 1 else None
    if _DRIFT.fullmatch(name):
        return base.CONSTANT
    # The columns of an -ortvec are numbered in brackets.
    if name in design.baseline or re.search(r"\[\d+\]$", name):
        return base.NUISANCE
    if f"{name}#{number}" in design.empty:
        return base.EMPTY
    option, model = design.models.get(name, ("", ""))
    if size == 1:
        return base.DERIVATIVE if number and not option.endswith("IM") else None
    informed = _INFORMED.match(model)
    if not (informed or _AMPLITUDE.match(model)):
        known = f"basis functions ({model}), as in an FIR model, so none is its response"
        unknown = (
            "which may be basis functions, as in an FIR model, or trials of -stim_times_IM. Its "
            ".xmat.1D would say, if it lay beside it"
        )
        raise InputError(
            f"{bucket} has {size} sub-bricks for '{name}', {known if model else unknown}. Use a "
            "GLT for each condition with --statistic contrast, or list the sub-bricks that you "
            "want in a table of maps."
        )
    amplitude, function = divmod(number, int(informed[1]) if informed else 1)
    if function:
        return base.DERIVATIVE
    return base.MODULATOR if amplitude and not option.endswith("IM") else None


def _mask(bucket: Path) -> Path | None:
    for pattern in _MASKS:
        masks = [path for path in bucket.parent.glob(pattern) if _ENDING.search(path.name)]
        if len(masks) == 1:
            return masks[0]
    return None
