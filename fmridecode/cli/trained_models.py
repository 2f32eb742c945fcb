"""The commands that use trained models, and the list of the built-in ones."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from fmridecode._runtime.progress import log
from fmridecode.analyses.catalogue import open_result
from fmridecode.cli import options as opt
from fmridecode.cli.printing import say, table, where
from fmridecode.config.commands import EVALUATE, EXPLAIN, PREDICT, SPARK
from fmridecode.errors import InputError, counted

ResultFolder = Annotated[
    Path, typer.Argument(metavar="RESULT", help="A folder that 'train' wrote.")
]

_WHOSE_RUN = {
    False: "",
    True: ", in a subject that the model learned from",
    None: ", in a subject whom the path does not name, and whom the model may know",
}


def compare(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULT...", help="Two or more folders of 'train'.")
    ],
) -> None:
    """Compare results that were tested on the same samples, pair by pair.

    \b
    Example: fmridecode compare results/motor-3d results/motor-lda
    """
    from fmridecode.analyses.decoding.verdict import comparison_sentence
    from fmridecode.analyses.trained_models.compare import compare

    pairs = compare(*results).to_dict("records")
    for pair in pairs:
        say(comparison_sentence(pair))
    if len(pairs) > 1:
        say(f"The intervals are not corrected for the {len(pairs)} comparisons.")


@opt.taking(EVALUATE)
def evaluate(result: ResultFolder, **options: Any) -> None:
    """Score a trained model on labelled runs; by default, its own test runs.

    \b
    Example: fmridecode evaluate results/motor-3d --data new_subjects
    """
    from fmridecode.analyses.trained_models.evaluate import evaluate
    from fmridecode.analyses.trained_models.evaluation_report import evaluation_sentences

    evaluation = evaluate(result, **opt.given(options))
    for warning in evaluation.metrics["warnings"]:
        log.warning("%s", warning)
    say("\n".join(evaluation_sentences(evaluation.metrics)))
    where(evaluation.folder)


@opt.taking(PREDICT, SPARK)
def predict(
    result: ResultFolder,
    bold: Annotated[list[Path], typer.Argument(metavar="BOLD...", help="One or more 4D images.")],
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="The probability that an episode needs.")
    ] = None,
    **options: Any,
) -> None:
    """Decode unlabelled runs: each volume's probabilities, and the episodes.

    \b
    Example: fmridecode predict results/motor-3d new_run.nii.gz
    """
    from fmridecode.analyses.trained_models.predict import closed_set_note, predict_many

    if len(bold) > 1 and (options["events"] or options["confounds"] not in (None, "none")):
        raise InputError("--events and --confounds FILE belong to one run. Give one image.")
    shared = {**opt.given(options), "threshold": threshold}
    for path, decoding in zip(
        bold, predict_many(result, [{"bold": b} for b in bold], shared), strict=True
    ):
        kind = " (simulated)" if decoding.simulated else ""
        say(f"{path}{kind}: {counted(len(decoding.episodes), 'episode')}")
        rows = decoding.episodes.itertuples(index=False)
        table(
            ("Onset (s)", "Duration (s)", "Class", "Confidence"),
            ((f"{a:.1f}", f"{b:.1f}", c, f"{d:.2f}") for a, b, c, d in rows),
        )
        if decoding.overlap and decoding.overlap["n_true"]:
            say(
                f"Mean overlap (IoU) with {counted(decoding.overlap['n_true'], 'true event')}: "
                f"{decoding.overlap['mean_iou']:.3f}" + _WHOSE_RUN[decoding.overlap["seen_subject"]]
            )
        say(f"Results: {decoding.folder}")
    say(closed_set_note(open_result(result)))


@opt.taking(EXPLAIN)
def explain(result: ResultFolder, **options: Any) -> None:
    """Write a brain map per class, and add the maps to the report.

    \b
    Example: fmridecode explain results/motor-3d
    """
    from fmridecode._runtime.text import read_json
    from fmridecode.analyses.trained_models.explain import explain

    folder = explain(result, **opt.given(options))
    if not (folder / "maps.json").exists():
        say(f"Each subject's maps and report: {folder}")
        return
    about = read_json(folder / "maps.json")
    check = about["randomisation"]
    say(f"Maps by {about['method']}{', of simulated data' if about['simulated'] else ''}: {folder}")
    if check:
        say(
            f"Maps from shuffled weights correlate {check['mean_absolute']:.2f} with these, so "
            "the sanity check "
            f"{'passes' if check['passed'] else 'FAILS'}."
        )
    say(f"Report: {folder.parent / 'report.html'}")


def models() -> None:
    """List the built-in networks and their sizes.

    \b
    Example: fmridecode models
    """
    from fmridecode.config.models import CLASSICAL, NETS
    from fmridecode.nets.catalogue import build_net

    shapes = ((38, 46, 8), (38, 46, 40, 8))
    rows = (
        (
            name,
            *(f"{build_net(shape, 5, name).count_params():,}" for shape in shapes),
            net.about,
        )
        for name, net in NETS.items()
    )
    table(("Model", "2D weights", "3D weights", "What it is"), rows)
    say("\nSizes are for a brain at 4 mm (38×46×40), blocks of 8 volumes and 5 classes.")
    say(f"--model also takes the classical decoders {', '.join(CLASSICAL)}.")
