"""A study's windows and classes, from headers and text files alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.records import MODULATION, REST, Event, MapRun, Run, Window
from fmridecode.samples.betas import BETA_RULES
from fmridecode.samples.class_checks import class_warnings
from fmridecode.samples.maps import MapRule
from fmridecode.samples.windows import Rule, UnlabelledRule
from fmridecode.sources.listing import Findings
from fmridecode.sources.tables import column_key

# Where the delay is to be chosen later, windows are planned at the usual one until then.
USUAL_DELAY_S = 5.0


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    windows: list[Window]
    events: dict[str, list[Event]]
    classes: list[str]
    rule: Rule
    dropped: dict[str, int]
    warnings: list[str]
    # Whether some of its runs' windows were left out, as by a split by time.
    cuts_runs_apart: bool = False


def rule_of(settings: Settings) -> Rule:
    if not settings.labels:
        return UnlabelledRule(0.0, settings.block)
    delay_s = USUAL_DELAY_S if settings.hrf_delay == "auto" else settings.hrf_delay
    rule = Rule(
        float(delay_s),
        settings.block,
        settings.merge_gap,
        settings.rest,
        rest_is_chosen=REST in settings.conditions and settings.target is None,
        continuous=settings.target is not None,
        standardize_within=settings.standardize_within,
        uses_labels=settings.samples == "maps"
        or (settings.samples == "lss" and settings.keeps_runs_whole),
        keeps_unlabelled=not settings.needs_labels,
    )
    if settings.samples == "windows":
        if settings.standardize_within:
            raise InputError(
                "--standardize-within is for maps and betas. For windows, --standardize has "
                "z-scored each run already. Drop it, or add --samples lss."
            )
        return rule
    shared = asdict(replace(rule, rest_is_chosen=False))
    if settings.samples == "maps":
        return MapRule(**shared)
    is_decoded = column_key(settings.target or settings.label_column or "") == MODULATION
    return BETA_RULES[settings.samples](**shared, cleaning=settings, is_modulated=not is_decoded)


def make_plan(runs: Sequence[Run], rule: Rule, of_sources: Findings) -> Plan:
    """Cut every run. `of_sources` holds what reading the runs reported, and is left as it is."""
    findings, noun = of_sources.copy(), rule.noun
    if isinstance(runs[0], MapRun) != isinstance(rule, MapRule):
        raise InputError(f"The run {runs[0].name} cannot give {noun}s. Drop --samples.")
    named = {event.condition for run in runs for event in run.events}
    if rule.rest and REST in named:
        findings.warn("'rest' is a label already, and --rest adds all unlabelled time to it.")
    elif rule.rest_is_chosen and REST not in named:
        rule = replace(rule, rest=True)
    kept, windows, events = [], [], {}
    for run in runs:
        cut = rule.cut(run)
        for reason, count in cut.dropped.items():
            findings.drop(reason, count)
        if not cut.windows:
            findings.warn(f"Skipped: the run gives no {noun}.", run.name)
            continue
        kept.append(run)
        windows += cut.windows
        events[run.name] = cut.events
    if not named and "unlabelled_event" in findings.dropped and not windows:
        raise InputError(
            f"There are no {noun}s, since every label in {runs[0].events_path} and the other runs "
            "is n/a. Name the column that holds the classes with --label-column."
        )
    if not windows:
        dropped = listed(f"{count} {reason}" for reason, count in findings.dropped.items())
        raise InputError(
            f"There are no {noun}s in {runs[0].events_path or runs[0].name} or any other run "
            f"(dropped: {dropped}). {rule.advice(runs[0])}"
        )
    classes = sorted({window.condition for window in windows}) if rule.has_labels else []
    doubts = [*rule.doubts(kept, windows), _standardizing_doubt(kept, windows, rule)]
    if classes and not (rule.continuous or rule.keeps_unlabelled):
        if lost := sorted((named | {REST} if rule.rest else named) - set(classes)):
            findings.warn(f"No {noun} is left of {listed(lost)}, which is therefore not a class.")
        doubts = [*class_warnings(classes, rule.rest), *doubts]
    for warning in filter(None, doubts):
        findings.warn(warning)
    return Plan(kept, windows, events, classes, rule, findings.dropped, findings.warnings)


def _standardizing_doubt(runs: Sequence[Run], windows: Sequence[Window], rule: Rule) -> str | None:
    if (unit := rule.standardize_within) is None or rule.keeps_unlabelled:  # `predict` checks it
        return None
    unit_of, held = {run.name: rule.unit_of(run) for run in runs}, dict[str, list[str]]()
    for window in windows:
        held.setdefault(unit_of[window.run], []).append(window.condition)
    if alone := [name for name, conditions in held.items() if len(conditions) < 2]:
        wider = ", or use --standardize-within subject" if unit == "run" else ""
        raise InputError(
            f"--standardize-within {unit} needs at least two {rule.noun}s in each {unit}, and "
            f"there is one in {listed(alone, 3)}. Drop the option{wider}."
        )
    if rule.continuous or not (flat := [n for n, own in held.items() if len(set(own)) < 2]):
        return None
    return (
        f"There is only one class in the {unit} {listed(flat, 3)}, so --standardize-within {unit} "
        "removes that class's pattern there."
    )
