"""The command `predict`: on stored data, or live."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fmridecode._runtime.progress import log
from fmridecode.cli import options as opt
from fmridecode.cli.printing import say, table
from fmridecode.cli.trained_models import ResultFolder
from fmridecode.config.commands import PREDICT, SPARK
from fmridecode.errors import InputError, counted, listed

if TYPE_CHECKING:
    from fmridecode.analyses.trained_models.decoding import Decoding

_WHOSE_RUN = {
    False: "",
    True: ", in a subject that the model learned from",
    None: ", in a subject whom the path does not name, and whom the model may know",
}


def _live(metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Live", **limits)


@opt.taking(PREDICT, SPARK)
def predict(
    result: ResultFolder,
    sources: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA]...", help="Runs, maps, or whatever 'train' takes."),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="The probability that an episode needs.")
    ] = None,
    watch: Annotated[
        Path | None,
        _live(
            "FOLDER",
            "Print a line of JSON as each volume's file appears, here or by a pattern. The volumes "
            "must come realigned, and the result must be trained with --causal.",
        ),
    ] = None,
    first: Annotated[
        int | None,
        _live("N", "The number in the first volume's name. Default: 0 if it comes, else 1.", min=0),
    ] = None,
    wait: Annotated[
        float | None,
        _live("SECONDS", "How long a volume waits for an earlier one. Default: two TRs.", min=0),
    ] = None,
    idle: Annotated[
        float | None,
        _live(
            "SECONDS", "Once files have come, end after so long without one. Default: never.", min=1
        ),
    ] = None,
    **options: Any,
) -> None:
    """Apply a trained model to runs, maps or a study, with or without labels; or live.

    \b
    Example: fmridecode predict results/motor-3d new_run.nii.gz
    """
    from fmridecode.analyses.decoding.result import Result
    from fmridecode.analyses.trained_models.watch import Pace, Watcher

    given, pace = opt.given(options | {"threshold": threshold}), Pace(first, wait, idle)
    if watch is None:
        if pace != Pace():
            raise InputError("--first, --wait and --idle need --watch. Drop them.")
        _predict_stored(Result.of(result), sources or [], given)
        return
    if sources:
        raise InputError(f"--watch decodes a folder, and not {sources[0]} too. Give only one.")
    watcher = Watcher(Result.of(result), watch, pace, given)
    log.info("Watching %s. The volumes must come realigned to the training images.", watch)
    for record in watcher:
        print(json.dumps(record), flush=True)


def _predict_stored(result: Any, sources: list[Path], options: dict[str, Any]) -> None:
    from fmridecode.analyses.decoding.loose_images import names_a_study
    from fmridecode.analyses.trained_models.predict import predict, predict_many
    from fmridecode.analyses.trained_models.sliding import open_set_note

    if len(sources) > 1 and ("events" in options or options.get("confounds", "none") != "none"):
        raise InputError("--events and --confounds FILE belong to one run. Give one image.")
    if not sources:
        _show(options.get("data") or options.get("servers"), predict(result, **options))
    elif result.settings.samples == "maps" and not any(map(names_a_study, sources)):
        _show(listed(sources, 3), predict(result, sources, **options))
    else:
        decodings = predict_many(result, [{"bold": source} for source in sources], options)
        for source, decoding in zip(sources, decodings, strict=True):
            _show(source, decoding)
        if any(decoding.has_episodes for decoding in decodings):
            say(open_set_note(result))


def _show(source: object, decoding: Decoding) -> None:
    kind = " (simulated)" if decoding.simulated else ""
    if decoding.has_episodes:
        say(f"{source}{kind}: {counted(len(decoding.episodes), 'episode')}")
        rows = decoding.episodes.itertuples(index=False)
        table(
            ("Onset (s)", "Duration (s)", "Class", "Confidence"),
            (
                (f"{onset:.1f}", f"{duration:.1f}", name, f"{confidence:.2f}")
                for onset, duration, name, confidence in rows
            ),
        )
    else:
        count = counted(len(decoding.predictions), "prediction")
        say(f"{source}{kind}: {count}, in predictions.tsv")
    if decoding.overlap and decoding.overlap["n_true"]:
        say(
            f"Mean overlap (IoU) with {counted(decoding.overlap['n_true'], 'true event')}: "
            f"{decoding.overlap['mean_iou']:.3f}" + _WHOSE_RUN[decoding.overlap["seen_subject"]]
        )
    say(f"Results: {decoding.folder}")
