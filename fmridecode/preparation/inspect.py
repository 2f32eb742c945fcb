"""`inspect`: what was found and how it will be cut, from headers and text files."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from fmridecode._runtime.files import stream_tsv
from fmridecode._runtime.progress import stage
from fmridecode.errors import InputError
from fmridecode.preparation.single_files import output_file
from fmridecode.records import Run
from fmridecode.sources.listing import relative_name
from fmridecode.study.study import Study

_WINDOW_COLUMNS = ("run", "subject", "event", "condition", "first_volume", "n_volumes")


def describe(study: Study) -> dict[str, Any]:
    counts = Counter(window.condition for window in study.windows)
    per_run = Counter(window.run for window in study.windows)
    data = study.settings.data
    root = data if data is None or data.is_dir() else data.parent
    return {
        "simulated": study.simulated,
        "runs": [_run(run, root, per_run[run.name]) for run in study.runs],
        # The first run's, from its header: a volume's mask would need its voxels.
        "space": str(image.axis if (image := study.runs[0].image) else study.space),
        "samples": study.settings.samples,
        "sample_noun": study.plan.rule.noun,
        "target": study.target_summary(),
        "classes": [] if study.settings.target else study.classes,
        "windows": {name: counts[name] for name in study.classes},
        "first_levels": study.voxel_source.findings.first_levels or None,
        "dropped": study.plan.dropped,
        "warnings": study.warnings,
        "hrf_delay": study.plan.rule.stated_delay_s,
        "block": study.plan.rule.block,
    }


def write_windows(study: Study, path: Path) -> None:
    subject = {run.name: run.subject for run in study.runs}
    rows = (
        (w.run, subject[w.run], w.event, w.condition, w.first_volume, w.n_volumes)
        for w in study.windows
    )
    with (
        output_file(study, path, "--windows") as scratch,
        scratch.open("w", encoding="utf-8", newline="") as stream,
    ):
        stream_tsv(stream, _WINDOW_COLUMNS, rows)


@stage("Drawing the runs")
def write_plot(study: Study, path: Path) -> None:
    from fmridecode.report.style import check_picture
    from fmridecode.report.timelines import runs_figure

    if not study.plan.rule.has_delay:
        raise InputError(
            f"--plot draws windows along their runs, and these samples are {study.plan.rule.noun}s."
            " Drop it, or any --samples."
        )
    check_picture(path)
    with output_file(study, path, "--plot") as scratch:
        runs_figure(study).savefig(scratch)


def _run(run: Run, root: Path | None, n_windows: int) -> dict[str, Any]:
    def name(path: Path | None) -> str | None:
        return None if path is None else relative_name(path, root) if root else str(path)

    return {
        "bold": run.name,
        "subject": run.subject,
        "group": run.group,
        "events": name(run.events_path),
        "confounds": name(run.confounds.path),
        "tr": run.tr,
        "n_volumes": run.n_volumes,
        "confound_columns": list(run.confounds.columns),
        "n_censored": len(run.confounds.censored),
        "n_windows": n_windows,
    }
