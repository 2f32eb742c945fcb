"""`--within subject`: a whole result for each subject, and one that tests the group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.files import write_json, write_text
from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.delay_check import default_delay, needs_a_delay
from fmridecode.analyses.group import group_metrics
from fmridecode.analyses.unit_scores import subject_scores
from fmridecode.config.loading import to_toml
from fmridecode.errors import InputError
from fmridecode.inference.metrics import score
from fmridecode.inference.permutations import fixed_test
from fmridecode.jobs.claiming import Claim
from fmridecode.jobs.job import Job, OwnCode
from fmridecode.jobs.pretrained import open_for_training
from fmridecode.results.records import StudyRecord
from fmridecode.results.result import METRICS, RECORD, Result, open_result, subject_folder
from fmridecode.results.tables import UNIT_SCORES, save_table
from fmridecode.study.study import Study
from fmridecode.study.subjects import cross_validated, each_subject
from fmridecode.study.variants import at_delay

_PERMUTATIONS = 999


def run_within(
    claim: Claim, study: Study | None, code: OwnCode | None, run_job: Callable[..., Result]
) -> Result:
    whole = study or open_for_training(claim.settings)
    settings = whole.settings
    if settings.strategy != "single":
        raise InputError(
            f"--within subject runs in one process. Drop --strategy {settings.strategy}."
        )
    # A subject's own page is written only where it has maps to show.
    report = settings.report and bool(settings.maps)
    subjects = each_subject(whole, lambda own: open_for_training(own.replace(report=report)))
    for warning in subjects.warnings:
        log.warning("%s", warning)
    if needs_a_delay(settings):
        delay_s = default_delay(subjects.splits(whole.settings))
        whole, subjects = at_delay(whole, delay_s), subjects.at_delay(delay_s)
    digests = [Job.of(alone, code).digest() for alone in subjects.studies.values()]
    workspace, results = claim.begin(whole, " ".join(digests)), {}
    try:
        for number, (name, alone) in enumerate(subjects.studies.items(), 1):
            log.info("Subject %s, %d of %d.", name, number, len(digests))
            own = alone.settings.replace(
                out=subject_folder(workspace.folder, name),
                resume=True,
                overwrite=False,
            )
            results[name] = run_job(own, alone, code)
    except BaseException:
        workspace.discard_if_empty()
        raise
    _gather(workspace.folder, whole, results, subjects.skipped, subjects.warnings)
    if settings.report:
        from fmridecode.report.page import write_report

        write_report(open_result(workspace.folder))
    workspace.publish(0)
    return open_result(workspace.out)


@stage("Testing the group")
def _gather(
    folder: Path,
    whole: Study,
    results: dict[str, Result],
    skipped: dict[str, str],
    warnings: list[str],
) -> None:
    """The folds are numbered through, from one subject to the next."""
    each, target = list(results.values()), whole.target
    starts = np.cumsum([0, *(len(result.folds) for result in each)]).tolist()
    tables = {}
    for name in ("predictions", "splits", "history"):
        parts = (getattr(result, name) for result in each)
        tables[name] = pd.concat(
            [part.assign(fold=part["fold"] + k) for part, k in zip(parts, starts, strict=False)],
            ignore_index=True,
        )
        save_table(folder / f"{name}.tsv", tables[name])
    history, metrics = tables["history"], {name: r.metrics for name, r in results.items()}
    model = each[0].record["decoder"]["name"]
    save_table(folder / UNIT_SCORES, subject_scores(metrics, model, target))
    found = each[0].metrics | group_metrics(metrics, list(map(_p_value, each)), target)
    found["group"]["skipped"] = skipped
    found |= {
        "test": score(tables["predictions"], target, {}, within=True),
        "data_wait_share": history["waiting_seconds"].sum() / history["seconds"].sum()
        if len(history)
        else None,
        "warnings": warnings + _once([result.metrics["warnings"] for result in each]),
    }
    # One subject, or several with one score, have no spread between them. Their events have.
    group, key = found["group"], target.measures[target.metric].interval_key
    group["interval"] = group["means"][key] = group["interval"] or found["test"][key]
    resolved = cross_validated(whole.settings).replace(within=whole.settings.within)
    write_text(folder / "config.toml", to_toml(resolved))
    write_json(folder / RECORD, _record(whole, results, starts).model_dump(mode="json"))
    write_json(folder / METRICS, found)


def _p_value(result: Result) -> float:
    """With `--permutations`, of the retrained decoder; or else of its predictions as they are."""
    if permutation := result.metrics["permutation"]:
        return float(permutation["retrained"]["p"])
    test = fixed_test(result.predictions, result.target, _PERMUTATIONS, result.settings.seed)
    return test.p if test else 1.0


def _record(whole: Study, results: dict[str, Result], starts: list[int]) -> StudyRecord:
    records = [result.record for result in results.values()]
    first, curves = records[0], [record["alignment"] for record in records]
    alignment = None
    if all(curve and curve["delays_s"] == curves[0]["delays_s"] for curve in curves):
        alignment = curves[0] | {"agreement": np.mean([c["agreement"] for c in curves], 0).tolist()}
    joined = {
        "folds": [
            fold | {"fold": start + fold["fold"], "subject": name, "own_fold": fold["fold"]}
            for name, record, start in zip(results, records, starts, strict=False)
            for fold in record["folds"]
        ],
        "runs": [run for record in records for run in record["runs"]],
        "counts": sum((Counter(record["counts"]) for record in records), Counter[str]()),
        "dropped": whole.plan.dropped,
        "notes": _once([whole.warnings, *(record["notes"] for record in records)]),
        "audit": {
            kind: None if shared is None else _once([r["audit"][kind] for r in records])
            for kind, shared in first["audit"].items()
        },
        "alignment": alignment,
        "space": {"origin": first["space"].get("origin")},
    }
    return StudyRecord.model_validate(first | joined)


def _once(lists: list[list[Any]]) -> list[Any]:
    return list(dict.fromkeys(item for items in lists for item in items))
