"""`speed`: how fast a flow delivers, with no net to slow it."""

from __future__ import annotations

import time
from pathlib import Path

from fmridecode.preparation.single_files import output_file
from fmridecode.study.study import Study


def measure(study: Study, seconds: float, show: Path | None = None) -> tuple[float, float]:
    """Samples and megabytes per second. The first batch, which starts everything, is not timed."""
    options = study.settings.model_dump(include={"batch_size", "seed", "cnn"})
    with study.samples.flow(shuffle=True, **options) as flow:
        if show is not None:
            from fmridecode.report.brains import batch_figure
            from fmridecode.report.style import check_picture

            check_picture(show)
            with output_file(study, show, "--show") as scratch:
                batch_figure(*flow.batch(0), study.classes, study.simulated).savefig(scratch)
        batches = flow.generator()
        next(batches)
        started, samples, n_bytes = time.perf_counter(), 0, 0
        while (elapsed_s := time.perf_counter() - started) < seconds or not samples:
            x, _ = next(batches)
            samples, n_bytes = samples + len(x), n_bytes + x.nbytes
    return samples / elapsed_s, n_bytes / 1e6 / elapsed_s
