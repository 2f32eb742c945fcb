"""`--hyperalign-on`: finding the samples that align a study's subjects, and matching them.

They are opened as a study of their own, in single volumes or maps. The choice of classes does not
apply to them, and neither does a label that is not the events' own: matched by a diagnosis, a test
subject would be aligned to those who share it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fmridecode._runtime import resources
from fmridecode.config.loading import validated
from fmridecode.config.settings import Settings, WindowSettings
from fmridecode.config.values import filters_text
from fmridecode.errors import InputError, listed
from fmridecode.inference.time_folds import RESPONSE_S, event_spans, overlapping
from fmridecode.records import TO_PREDICT, UNLABELLED, Array, Run
from fmridecode.samples.plan import USUAL_DELAY_S
from fmridecode.samples.windows import UnlabelledRule
from fmridecode.sources.events.named_samples import is_named
from fmridecode.sources.listing import plain_label
from fmridecode.sources.tables import column_key
from fmridecode.spaces.base import Space
from fmridecode.storage.cache import Cache
from fmridecode.study.export import names_a_store
from fmridecode.study.opening import study_of
from fmridecode.study.screening import screened
from fmridecode.study.study import Study, timing_of
from fmridecode.transforms.alignment.shared import SharedSamples

FLAG = "--hyperalign-on"
SAME_RUNS = (
    "Alignment and test samples come from the same runs, and share their noise. If everyone had "
    "them in one order, that can raise the score. A run of its own rules this out."
)
ONE_ORDER = (
    "Alignment and test samples come from the same runs, in an order that the subjects share. Slow "
    "noise reaches across the gap between them, and alignment makes it alike between people."
)
_OF_DECODING = (
    "hyperalign_on", "calibrate", "conditions", "where", "rename", "label_column", "target",
    "tasks_as_classes", "own_data",
)  # fmt: skip
# What may tell a subject's runs apart. The last is their order, where nothing else does.
_RUN_FIELDS = ("task", "run", "session", "part")


class Matching(BaseModel):
    """How samples match between subjects: `by_time` in whole runs, or else by their condition and
    the time in their event; and by those of the `_RUN_FIELDS` that are in `runs_by`.
    """

    by_time: bool
    runs_by: list[str]


@dataclass(frozen=True, eq=False)
class AlignmentSamples:
    study: Study
    matching: Matching
    warnings: list[str]

    def shared(self, decoded: Settings, names: Mapping[str, str] | None = None) -> SharedSamples:
        """`names` gives the subjects those that the `decoded` samples know them by."""
        samples, table = self.study.samples, self.study.samples.table
        (cache := Cache.of(decoded)).create()
        return SharedSamples(
            replace(samples, table=table.assign(subject=table["subject"].replace(names or {}))),
            _keys(self.study, self.matching).tolist(),
            decoded.samples in ("windows", "maps"),
            cache.root,
            decoded.threads or resources.default_threads(),
        )


def alignment_samples(
    decoded: Study, matching: Matching | None = None, is_stated: bool = True
) -> AlignmentSamples:
    """Those that the study's settings name in its own data.

    A saved result has a `matching`, and filters that the user may not have stated again.
    """
    settings = decoded.settings
    for whole in _opened(settings, decoded.space):
        own = whole.only([run.name for run in whole.runs if run.subject in decoded.subjects])
        if (named := _named(own, settings.hyperalign_on, matching)) is not None:
            _check_values(own, settings.hyperalign_on if is_stated else {})
            return matched(*_apart(named, decoded), matching)
    raise _no_match(settings, settings.hyperalign_on, is_stated)


def given_samples(
    settings: Settings, space: Space, matching: Matching, is_stated: bool
) -> AlignmentSamples:
    """Those of data that were given for alignment. If a result's filters name none, all are."""
    opened = []
    for whole in _opened(settings, space):
        if (named := _named(whole, settings.hyperalign_on, matching)) is not None:
            _check_values(whole, settings.hyperalign_on if is_stated else {})
            return matched(named, [], matching)
        opened.append(whole)
    if is_stated:
        raise _no_match(settings, settings.hyperalign_on, is_stated)
    if (named := _named(opened[0], {"subject": opened[0].subjects}, matching)) is None:
        raise InputError(
            f"The model matches alignment samples by their conditions, and {settings.data} has "
            "none. Give --own-data a study with labels."
        )
    return matched(named, [], matching)


def _check_values(whole: Study, filters: dict[str, list[str]]) -> None:
    """A misspelt value among several would leave its samples to be decoded."""
    for one in ({column: [value]} for column, values in filters.items() for value in values):
        if not any(is_named(one, run, e) for run in whole.runs for e in (None, *run.events)):
            raise _no_match(whole.settings, one, True)


def _no_match(settings: Settings, filters: dict[str, list[str]], is_stated: bool) -> InputError:
    fix = "Give the person's alignment samples with --own-data."
    if is_stated:
        fix = "Check the column and its values. Events need labels; a film needs a run of its own."
    if names_a_store(settings):
        fix += " A store holds no run without events, so a film needs the original data."
    where = settings.data_in_words
    return InputError(f"{filters_text(FLAG, filters)} matches no sample of {where}. {fix}")


def matched(named: Study, warnings: list[str], matching: Matching | None) -> AlignmentSamples:
    is_by_time = not named.plan.rule.has_labels
    if matching is None:
        matching = Matching(by_time=is_by_time, runs_by=_run_fields(named, is_by_time))
    return AlignmentSamples(named, matching, warnings + (_film_doubts(named) if is_by_time else []))


def by_time(films: Study) -> Study:
    """Every volume of these runs."""
    return screened(films.recut(UnlabelledRule(0.0, 1)))


def as_single_rows(settings: Settings) -> Settings:
    """The settings that open all of a study's data as single volumes or maps."""
    values = {name: value for name, value in settings.given().items() if name not in _OF_DECODING}
    if settings.samples != "maps":
        has_delay = settings.samples == "windows" and settings.hrf_delay != "auto"
        delay_s = settings.hrf_delay if has_delay else USUAL_DELAY_S
        values |= WindowSettings(hrf_delay=delay_s, merge_gap=settings.merge_gap).model_dump()
    return validated(values | {"labels": "optional"})


def _opened(settings: Settings, space: Space) -> Iterator[Study]:
    """The data, chosen ever more widely. A choice of tasks or runs may leave the samples out."""
    filters = {column_key(name): values for name, values in settings.hyperalign_on.items()}
    changes: dict[str, Any] = {f"{name}s": [] for name in ("run", "session") if name in filters}
    if "task" in filters and not names_a_store(settings):  # whose tasks are fixed
        changes |= {"task": filters["task"], "runs": []}
    tries = [first := as_single_rows(settings).replace(**changes)]
    if settings.label_column:  # where the events have no other
        tries.append(first.replace(label_column=settings.label_column))
    if first.task or first.runs or first.sessions:
        tries.append(first.replace(task="all", runs=[], sessions=[]))
    errors = []
    for own in tries:
        try:
            yield study_of(own, space, partial=True)
        except InputError as error:
            errors.append(error)
    if len(errors) == len(tries):
        raise InputError(f"For {FLAG}: {errors[0]}")


def _named(whole: Study, filters: dict[str, list[str]], matching: Matching | None) -> Study | None:
    films = [run for run in whole.runs if is_named(filters, run)]
    if not (_is_by_time(whole, films) if matching is None else matching.by_time):
        return _events(whole, filters)
    return by_time(whole.only([run.name for run in films])) if films else None


def _is_by_time(whole: Study, films: list[Run]) -> bool:
    """Whole runs of time series are, unless their events differ between the subjects."""
    if whole.settings.samples == "maps" or not films:
        return False
    designs: dict[str, set[Any]] = {run.subject: set() for run in films}
    for run in films:
        designs[run.subject] |= {(round(e.onset_s / run.tr), e.condition) for e in run.events}
    return len({frozenset(design) for design in designs.values() if design}) < 2


def _events(whole: Study, filters: dict[str, list[str]]) -> Study | None:
    """The samples of the labelled events that the filters name."""
    runs = {run.name: run for run in whole.runs}

    def rows_in(study: Study) -> Array:
        events = {(w.run, w.event): study.plan.events[w.run][w.event] for w in study.windows}
        named = {
            key
            for key, event in events.items()
            if event.condition not in (TO_PREDICT, UNLABELLED)
            and is_named(filters, runs[key[0]], event)
        }
        return np.flatnonzero([(w.run, w.event) in named for w in study.windows])

    if not len(rows := rows_in(whole)):
        return None
    usable = screened(whole.only({whole.windows[row].run for row in rows}))
    return usable.take(rows_in(usable))


def _apart(named: Study, decoded: Study) -> tuple[Study, list[str]]:
    """No volume or map both aligns and is decoded.

    Alignment makes the noise of its samples alike between people, and with it that of their
    neighbours in time. If everyone has the same order, that noise would tell the label.
    """
    ours, theirs, kind = named.samples.table, decoded.samples.table, decoded.settings.samples
    if not len(theirs := theirs[theirs["run"].isin(ours["run"])]):
        return named, []
    starts, has_one_order = ours["first_volume"].to_numpy(float), False
    spans = theirs["first_volume"].to_numpy(float)[:, None] + [0, decoded.plan.rule.block]
    if kind != "maps":
        orders = theirs.drop_duplicates(["run", "event"]).groupby("run")["condition"].agg(tuple)
        has_one_order = orders.duplicated(keep=False).mean() > 0.5
        if has_one_order or kind != "windows":
            spans = _response_spans(decoded, theirs) if has_one_order else spans[:0]
    runs, other_runs = ours["run"].to_numpy(object), theirs["run"].to_numpy(object)[: len(spans)]
    is_near = overlapping(runs, starts[:, None] + [0, 1], other_runs, spans)
    if is_near.mean() > 2 / 3:
        why = f"lie within {RESPONSE_S:g} s of a decoded event, in an order that the subjects share"
        raise InputError(
            f"Most samples of {filters_text(FLAG, decoded.settings.hyperalign_on)} "
            f"{why if has_one_order else 'are decoded too'}. Aligning by them would make even "
            "noise decodable. Align by a run of its own."
        )
    warnings = [SAME_RUNS] if kind == "maps" else [ONE_ORDER] if has_one_order else []
    return named.take(np.flatnonzero(~is_near)), warnings


def _response_spans(study: Study, table: pd.DataFrame) -> Array:
    """In volumes, from a response's length before each event to the end of its response."""
    start_s, tr_s = timing_of(table, study.runs)[:, :, None]
    spans_s = event_spans(table) - [RESPONSE_S, 0]
    # A run-wise beta has no time of its own, and so takes its whole run.
    return np.asarray((np.where(np.isnan(spans_s), [-np.inf, np.inf], spans_s) - start_s) / tr_s)


def _run_labels(study: Study) -> pd.DataFrame:
    """The `_RUN_FIELDS` of each run, by its name."""
    rows = {
        run.name: [
            run.subject,
            *(plain_label(x or "") for x in (run.task, run.run_label, run.session)),
        ]
        for run in study.runs
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["subject", *_RUN_FIELDS[:-1]])
    return table.assign(part=(table.groupby(list(table)).cumcount() + 1).astype(str))


def _run_fields(study: Study, is_by_time: bool) -> list[str]:
    """The fewest that tell each subject's runs apart, since the others may differ between people.

    Conditions are matched without them, unless most subjects have the same runs.
    """
    table, fields = _run_labels(study), list[str]()
    for name in _RUN_FIELDS if is_by_time else _RUN_FIELDS[:-1]:
        before, after = (
            table.groupby(["subject", *own]).ngroups for own in (fields, [*fields, name])
        )
        fields += [name] if after > before else []
    if is_by_time or not fields:
        return fields
    holders = table.groupby(fields)["subject"].transform("nunique")
    return fields if (2 * holders > len(study.subjects)).mean() > 0.5 else []


def _keys(study: Study, matching: Matching) -> pd.Series:
    """In words, since a message may show one."""
    table, labels = study.samples.table, _run_labels(study)
    parts = [] if matching.by_time else [table["condition"]]
    parts += [name + " " + table["run"].map(labels[name]) for name in matching.runs_by]
    if study.settings.samples != "maps":
        start_s, tr_s = timing_of(table, study.runs)
        # Slice timing moves the start by less than a volume, and trimming by whole ones.
        origin = -np.floor(start_s / tr_s + 1e-6)
        if not matching.by_time:
            origin = np.ceil((table["onset"] + study.plan.rule.delay_s - start_s - 1e-3) / tr_s)
        parts.append(((table["first_volume"] - origin) * tr_s).map("{:.2f} s".format))
    return pd.concat(parts, axis=1).astype(object).agg(", ".join, axis=1)


def _film_doubts(films: Study) -> list[str]:
    if len(trs := sorted({round(run.tr, 3) for run in films.runs})) > 1:
        raise InputError(
            f"The runs of {FLAG} are matched volume by volume, and have TRs of {listed(trs)} s. "
            "Keep those of one, with --exclude-subjects."
        )
    volumes = pd.Series({run.name: run.n_volumes for run in films.runs})
    labels = _run_labels(films).assign(film=0)
    films_of = labels.groupby(["film", *_run_fields(films, True)]).ngroup()
    usual = volumes.groupby(films_of).transform(lambda own: own.mode()[0])
    if not len(odd := volumes.index[volumes != usual]):
        return []
    return [
        f"The alignment run {listed(odd, 3)} is not as long as the others'. Runs are matched from "
        "their first volumes, so check that it starts at the same moment of the film."
    ]
