"""What a report says of `--calibrate` and `--hyperalign`: verdict, methods and audit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fmridecode.analyses.evidence.own_samples import GROUP_ONLY, OWN_ONLY, UNALIGNED
from fmridecode.errors import listed
from fmridecode.report.wording import extent, joined, span
from fmridecode.results.folder import SavedResult
from fmridecode.targets.catalogue import MEASURES
from fmridecode.transforms.alignment.pieces import MOST_IN_ONE, PIECE_SIZE
from fmridecode.transforms.alignment.procrustes import RIDGE

_BY_HELD_OUT = "chosen by how well held-out alignment samples matched between the training subjects"


def verdict_sentences(result: SavedResult) -> Iterator[str]:
    """For `train`: the model's lead over the baselines that these options bring."""

    def beside(name: str) -> str:
        metric, scores = result.metrics["metric"], result.metrics["baselines"][name]
        key = MEASURES[metric].difference_key
        interval = scores[f"{key}_interval"]
        spread = f", 95% CI {span(interval, '+')}" if interval else ""
        return f"it scores {scores[metric]:.3f} (the model's lead is {scores[key]:+.3f}{spread})"

    if result.settings.hyperalign:
        own = _samples(result, "alignment")
        yield f"Each subject was aligned by {own}. Without that, {beside(UNALIGNED)}."
    if result.settings.calibrate:
        yield (
            f"Each test subject calibrated the decoder with {_samples(result, 'calibration')}. "
            f"From the group alone, {beside(GROUP_ONLY)}; from their own samples alone, "
            f"{beside(OWN_ONLY)}."
        )


def _samples(result: SavedResult, use: str) -> str:
    settings, is_alignment = result.settings, use == "alignment"
    counts = [own["n"] for own in result.record["own_samples"] if own["use"] == use]
    filters = settings.hyperalign_on if is_alignment else settings.calibrate
    named = " and ".join(f"{column}={','.join(values)}" for column, values in filters.items())
    noun = "volumes" if is_alignment and settings.samples != "maps" else "samples"
    return f"{extent(counts, ',')} {noun} of their own ({named})"


def _alignments(result: SavedResult) -> list[dict[str, Any]]:
    """Each fold's, where the result has one common space for each."""
    folds = result.record.get("folds", ()) if result.settings.hyperalign else ()
    return [fold["transforms"]["hyperalign"]["details"] for fold in folds]


def alignment_methods(result: SavedResult) -> Iterator[str]:
    if not (method := result.settings.hyperalign):
        return
    matching = result.record["matching"]
    by = ["condition", *matching["runs_by"]]
    by += ["time within the event"] if result.settings.samples != "maps" else []
    yield (
        f"Subjects were hyperaligned (Haxby et al., 2011) by {_samples(result, 'alignment')}, "
        "which were scaled to one root mean square, matched between subjects "
        f"{'volume by volume' if matching['by_time'] else f'by {joined(by)}'}, and neither trained "
        "nor tested on. In each fold, the common space was made from the training subjects alone, "
        "and each subject was mapped into it by those samples alone."
    )
    yield from (_procrustes if method == "procrustes" else _srm)(result, _alignments(result))
    yield "The same decoder was also tested on the same samples without alignment."


def _procrustes(result: SavedResult, folds: list[dict[str, Any]]) -> Iterator[str]:
    yield (
        f"In pieces of up to {PIECE_SIZE} features, or in one of up to {MOST_IN_ONE} that had no "
        "coordinates (after Bazeille et al., 2021), a subject's samples were rotated onto the mean "
        "of the other training subjects by orthogonal Procrustes analysis, with the cross-product "
        "shrunk towards the identity. The residual was then fitted by ridge regression, with a "
        f"penalty of {RIDGE:g} of the Gram matrix's norm. Both penalties were raised in pieces "
        "with a weak shared response."
    )
    values = sorted({fold["shrinkage"] or float("inf") for fold in folds})
    how = "fixed" if folds and folds[0]["separation"] is None else _BY_HELD_OUT
    if values:
        chosen = joined(f"{value:g}".replace("inf", "∞") for value in values)
        how += f": {chosen} of the norm of the cross-product"
    yield f"The shrinkage was {how}."


def _srm(result: SavedResult, folds: list[dict[str, Any]]) -> Iterator[str]:
    stated = result.settings.components
    counts = [fold["components"] for fold in folds] or ([stated] if stated else [])
    is_fixed = stated or (folds and folds[0]["separation"] is None)
    yield (
        "The space was that of a deterministic shared response model (Chen et al., 2015), "
        "projected back into the brain by the group's orthonormal basis. Its number of components"
        f"{f' ({extent(counts)})' if counts else ''} was {'fixed' if is_fixed else _BY_HELD_OUT}."
    )


def calibration_methods(result: SavedResult, is_net: bool) -> Iterator[str]:
    if not result.settings.calibrate:
        return
    stand_in = "ridge" if result.settings.untuned_shrinkage is None else "the nearest class mean"
    own = (
        f"The same kind of decoder was fitted to them alone ({stand_in} in place of LDA, if there "
        "was only one of each class)."
    )
    if is_net:
        own = (
            "A copy of the network was fine-tuned on them at a tenth of the learning rate, and a "
            "linear decoder was fitted to them alone."
        )
    yield (
        f"Each test subject provided {_samples(result, 'calibration')} for calibration, which were "
        f"never tested. {own} The scores were added to those of the group's decoder, with "
        "non-negative weights that were fitted by stacking (Wolpert, 1992) on held-out training "
        "subjects, who were calibrated in the same way."
    )
    shares = [fold["own_share"] for fold in result.record.get("folds", ())]
    if known := [share for share in shares if share is not None]:
        yield f"The person's own part had {sum(known) / len(known):.0%} of the weight on average."
    if len(known) < len(shares):
        yield "Where no training subject could be held out, all parts counted the same."
    if result.settings.target:
        yield "A person's mean value in the calibration samples was not used."
    yield (
        "The same decoder was also tested on the same samples after learning from the group alone, "
        "and from each person's calibration samples alone. Any other baselines, and any controls, "
        "were calibrated too."
    )


def audit_tables(result: SavedResult) -> dict[str, tuple[list[str], list[list[str]]]]:
    """What each subject's map or own decoder was fitted on, and each fold's common space."""
    what = {"alignment": "Their map into the common space", "calibration": "Their own decoder"}
    subjects = [
        [own["subject"], what[own["use"]], listed(own["runs"], 8), f"{own['n']:,}"]
        for own in result.record["own_samples"]
    ]
    folds = [
        [str(fold), listed(own["subjects"], 40), f"{own['n_rows']:,}"]
        for fold, own in enumerate(_alignments(result), 1)
    ]
    tables = {
        "own-samples": (["Subject", "What was fitted", "On samples of", "Samples"], subjects),
        "common-spaces": (["Fold", "Its common space is of", "Matched samples"], folds),
    }
    return {name: table for name, table in tables.items() if table[1]}
