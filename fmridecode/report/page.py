"""report.html: one self-contained page, made from the result folder alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from natsort import natsorted

from fmridecode._runtime.files import file_name, write_text
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import progress, stage
from fmridecode.analyses.unit_scores import unit_scores
from fmridecode.config.settings import Settings
from fmridecode.errors import listed
from fmridecode.report import audit_tables, brains, local_text, verdict, wording
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.figures import MAP_PREFIX, exhibits_of
from fmridecode.report.methods import data
from fmridecode.report.methods.evaluation import evaluation_methods
from fmridecode.report.methods.local import local_methods
from fmridecode.report.methods.section import Methods
from fmridecode.report.methods.training import training_methods
from fmridecode.report.prediction_exhibits import comparison_exhibit, prediction_exhibits
from fmridecode.report.style import stand_ins
from fmridecode.results.local import LocalResult
from fmridecode.results.maps import about_maps
from fmridecode.results.publishing import REPORT
from fmridecode.results.result import METRICS, Result
from fmridecode.spaces.volume import knows_sides

_MOST_ROWS = 400
_CLUSTERS_PER_MAP = 2


@stage("Writing the report")
def write_report(result: Result) -> Path:
    exhibits, maps = exhibits_of(result), about_maps(result)
    if maps:
        maps["figures"] = [name for name in exhibits if name.startswith(MAP_PREFIX)]
        found = pd.concat([exhibits[name].table for name in maps["figures"]])
        found = found[found["cluster"] <= _CLUSTERS_PER_MAP]
        maps["clusters"] = wording.cells(found.drop(columns=["cluster", "peak"], errors="ignore"))
        maps["knows_sides"] = knows_sides(result.space)
        maps["percent"] = brains.SHOWN_PERCENT * brains.is_thresholded(result.space)
    return _write(
        "report.html",
        result.folder,
        result.metrics,
        result.settings,
        exhibits,
        training_methods(result),
        result=result,
        audit=audit_tables,
        maps=maps,
    )


@stage("Writing the report")
def write_local_report(result: LocalResult) -> Path:
    return _write(
        "local.html",
        result.folder,
        result.metrics,
        result.settings,
        exhibits_of(result),
        local_methods(result),
        result=result,
        sentences=local_text.local_verdict(result),
        table=local_text.local_table(result, _MOST_ROWS),
    )


@stage("Writing the report")
def write_evaluation_report(
    folder: Path,
    metrics: Mapping[str, Any],
    predictions: pd.DataFrame,
    model: Result,
    settings: Settings,
) -> Path:
    """Of a trained `model` on the data of `settings`."""
    target, decoder = model.target, replace(verdict.decoders_of(model)[0], figures=metrics["test"])
    units = unit_scores({(decoder.role, decoder.name): predictions}, target)
    exhibits = prediction_exhibits(predictions, metrics, target)
    exhibits = {
        "comparison": comparison_exhibit([decoder], units, target.metric, metrics["chance"]),
        **exhibits,
    }
    exhibits = {n: replace(e, simulated=metrics["simulated"]) for n, e in exhibits.items()}
    noun = "sample" if settings.samples == "maps" else "run"
    extent = wording.number(
        len(predictions) if noun == "sample" else predictions["run"].nunique(), noun
    )
    extent += f" from {wording.number(predictions['subject'].nunique(), 'subject')}"
    methods = evaluation_methods(metrics, predictions, model, extent)
    return _write(
        "evaluation.html", folder, metrics, settings, exhibits, methods, model=model, extent=extent
    )


def _write(
    template: str,
    folder: Path,
    metrics: Mapping[str, Any],
    settings: Settings,
    exhibits: Mapping[str, Exhibit],
    methods: Methods,
    **more: Any,
) -> Path:
    """Write the page, the figures and the methods. A file that was edited stays as it is."""
    with replacing(folder, REPORT, [folder / METRICS], keep_edits=True) as scratch:
        pictures = _save_figures(exhibits, scratch / "figures")
        methods.save(scratch)
        name = wording.study_name(settings, "simulated study" if metrics["simulated"] else "study")
        page = _template(template).render(
            metrics=metrics,
            study=name,
            exhibits=exhibits,
            pictures=pictures,
            methods=methods,
            stand_ins=stand_ins(metrics["classes"]),
            data=data,
            verdict=verdict,
            wording=wording,
            **more,
        )
        write_text(scratch / "report.html", page)
    return folder / "report.html"


def _save_figures(exhibits: Mapping[str, Exhibit], folder: Path) -> dict[str, dict[str, str]]:
    pictures = {}
    with progress("Drawing figures", len(exhibits)) as advance:
        for name, exhibit in exhibits.items():
            head, dash, label = name.partition("-")
            stem = head + dash + file_name(label)
            pictures[name] = {"stem": stem, "address": exhibit.save(folder, stem)}
            advance()
    return pictures


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fmridecode.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"listed": listed, "natural": natsorted, "figure": "{:.3f}".format}
    return environment.get_template(name)
