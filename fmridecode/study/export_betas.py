"""Writing a study's betas as images, with a table of maps that opens as a study again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fmridecode._runtime.files import write_json, write_tsv
from fmridecode._runtime.outputs import replacing, require_free
from fmridecode._runtime.progress import progress
from fmridecode.config.settings import CleaningSettings, WindowSettings
from fmridecode.records import Run
from fmridecode.sources.images.volumes import SIMULATED_MARK
from fmridecode.sources.layouts.map_table import BETAS_FILE, MAPS_FILE, RESERVED
from fmridecode.sources.listing import plain_label
from fmridecode.sources.tables import column_key
from fmridecode.study.study import Study


def export_betas(study: Study, folder: Path, overwrite: bool = False) -> Path:
    """Returns the table of maps."""
    require_free(folder, BETAS_FILE, overwrite)
    study.require_registered()  # an export has one grid, which would hide that they are not
    study.prepare()
    labels, rows = _run_labels(study.runs), []
    description = SIMULATED_MARK.decode() if study.simulated else f"{study.settings.samples} beta"
    with (
        replacing(folder, "betas", study.private_files) as scratch,
        progress("Writing betas", len(study.runs)) as advance,
    ):
        (scratch / "maps").mkdir()
        for number, (run, label) in enumerate(zip(study.runs, labels, strict=True), 1):
            own = study.samples.take(np.flatnonzero(study.samples.table["run"] == run.name))
            betas = np.concatenate(list(own.means()))
            saved = study.space.save_maps(betas, scratch / "maps" / f"{number:04d}", description)
            for (name, index), window in zip(saved, own.windows, strict=True):
                event = study.plan.events[run.name][window.event]
                row = {
                    "map": f"maps/{name}", "index": index, "subject": run.subject,
                    "family": run.group, "session": run.session, "task": run.task, "run": label,
                    "condition": event.condition, "onset": event.onset_s,
                    "duration": event.duration_s,
                }  # fmt: skip
                for column, cell in event.columns.items():
                    row[f"event_{column}" if column_key(column) in RESERVED else column] = cell
                rows.append(row)
            advance()
        header = list(dict.fromkeys(k for row in rows for k, v in row.items() if v is not None))
        write_tsv(scratch / MAPS_FILE, header, ([row.get(k) for k in header] for row in rows))
        study.space.save_mask(scratch)
        about = study.settings.values(WindowSettings, CleaningSettings)
        runs = {f"{number:04d}": run.name for number, run in enumerate(study.runs, 1)}
        write_json(scratch / BETAS_FILE, {"simulated": study.simulated, **about, "runs": runs})
    return folder / MAPS_FILE


def _run_labels(runs: Sequence[Run]) -> list[str]:
    """Their own labels if those tell them apart, and else each subject's count."""
    labels = [run.run_label or "" for run in runs]
    places = {
        (run.subject, run.session, run.task, plain_label(run.run_label or "")) for run in runs
    }
    if all(labels) and len(places) == len(runs):
        return labels
    counts: Counter[str] = Counter()
    for index, run in enumerate(runs):
        counts[run.subject] += 1
        labels[index] = str(counts[run.subject])
    return labels
