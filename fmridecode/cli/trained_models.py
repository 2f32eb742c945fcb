"""The commands that use trained models, and the list of the built-in ones."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from fmridecode._runtime.progress import log
from fmridecode.cli import options as opt
from fmridecode.cli.printing import say, table, where
from fmridecode.config.commands import EVALUATE, EXPLAIN
from fmridecode.config.panels import Option

ResultFolder = Annotated[
    Path, typer.Argument(metavar="RESULT", help="A folder that 'train' wrote.")
]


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


@opt.taking(
    Option(
        "bootstrap",
        "N",
        "Refit a linear decoder to N halves of the subjects, and map its weights, z and FDR.",
    ),
    "anatomy",
    EXPLAIN,
)
def explain(result: ResultFolder, **options: Any) -> None:
    """Write a brain map per class, and add the maps to the report.

    \b
    Example: fmridecode explain results/motor-3d
    """
    from fmridecode._runtime.text import read_json
    from fmridecode.analyses.decoding.map_files import BootstrapRecord
    from fmridecode.analyses.decoding.randomisation import randomisation_sentence
    from fmridecode.analyses.trained_models.explain import explain

    folder = explain(result, **opt.given(options))
    if not (folder / "maps.json").exists():
        say(f"Each subject's maps and report: {folder}")
        return
    about = read_json(folder / "maps.json")
    check = about["randomisation"]
    say(f"Maps by {about['method']}{', of simulated data' if about['simulated'] else ''}: {folder}")
    if check:
        say(randomisation_sentence(check))
    if about["bootstrap"]:
        say(BootstrapRecord(**about["bootstrap"]).summary())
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
