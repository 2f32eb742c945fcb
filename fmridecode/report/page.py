"""report.html: one self-contained page, with its figures and its methods beside it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from natsort import natsorted

from fmridecode._runtime.files import file_name, write_text
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import progress
from fmridecode.errors import listed
from fmridecode.report import wording
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.methods_section import Methods
from fmridecode.report.style import stand_ins
from fmridecode.results.folder import METRICS, REPORT


def write_page(
    folder: Path,
    template: Path,
    metrics: Mapping[str, Any],
    study: str,
    exhibits: Mapping[str, Exhibit],
    methods: Methods,
    values: Mapping[str, Any],
) -> Path:
    """Render a Jinja template, which may extend those here. A file that was edited stays."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).with_name("templates")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"listed": listed, "natural": natsorted, "figure": "{:.3f}".format}
    with replacing(folder, REPORT, [folder / METRICS], keep_edits=True) as scratch:
        methods.save(scratch)
        page = environment.get_template(template.name).render(
            metrics=metrics,
            study=study,
            exhibits=exhibits,
            pictures=_save_figures(exhibits, scratch / "figures", metrics["simulated"]),
            methods=methods,
            stand_ins=stand_ins(metrics["classes"]),
            wording=wording,
            **values,
        )
        write_text(scratch / "report.html", page)
    return folder / "report.html"


def _save_figures(
    exhibits: Mapping[str, Exhibit], folder: Path, simulated: bool
) -> dict[str, dict[str, str]]:
    pictures = {}
    with progress("Drawing figures", len(exhibits)) as advance:
        for name, exhibit in exhibits.items():
            head, dash, label = name.partition("-")
            stem = head + dash + file_name(label)
            pictures[name] = {"stem": stem, "address": exhibit.save(folder, stem, simulated)}
            advance()
    return pictures
