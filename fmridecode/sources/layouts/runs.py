"""From a data folder or a manifest to checked runs, with every problem reported at once."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fmridecode._runtime.text import reading, require_content, require_utf8
from fmridecode.config.presets import presets
from fmridecode.config.settings import Settings, SourceSettings
from fmridecode.config.values import is_own
from fmridecode.errors import InputError, listed
from fmridecode.records import Event, Run, Timing
from fmridecode.sources.confounds.censoring import with_censored
from fmridecode.sources.confounds.regressors import needs_file, read_confounds
from fmridecode.sources.events.labels import choose_classes, nothing_to_decode
from fmridecode.sources.events.named_samples import is_named
from fmridecode.sources.events.reading import labels_of_run, read_events, with_run_columns
from fmridecode.sources.events.shared_files import check_clocks, with_peers
from fmridecode.sources.events.timing_checks import check_durations_known, check_events_fit
from fmridecode.sources.events.volume_labels import Chunk
from fmridecode.sources.families import with_families
from fmridecode.sources.images import xcp_d
from fmridecode.sources.images.duplicates import refuse_copies, refuse_versions
from fmridecode.sources.images.region_series import check_upright, doubting_orientation
from fmridecode.sources.images.series import read_series
from fmridecode.sources.images.timing import tr_and_start, volumes_cut
from fmridecode.sources.layouts import bids, hcp
from fmridecode.sources.listing import TOGETHER, Findings, RunFiles
from fmridecode.sources.participants import with_participants
from fmridecode.sources.registration import why_unregistered
from fmridecode.sources.selection import by_stage, select

ListRuns = Callable[[Path, Settings, Findings], list[RunFiles]]


@reading()
def find_runs(
    list_runs: ListRuns, data: Path, settings: Settings, findings: Findings, partial: bool = False
) -> tuple[list[Run], Settings]:
    """The study's runs, and the settings with the layout's preset beneath them."""
    if settings.derivatives not in (None, data) and list_runs is not bids.list_bids:
        raise InputError(f"--derivatives goes with a BIDS folder, which {data} is not. Drop it.")
    every = with_peers(list_runs(data, settings, findings))
    run_files = with_participants(select(every, by_stage(settings)[0]), settings, findings)
    if settings.aligns_by:  # a film has no events, which is no fault
        run_files = [files for files in run_files if not is_named(settings.aligns_by, files)]
        if not run_files:
            raise nothing_to_decode(settings)
    tasks = sorted({files.task for files in run_files if files.task})
    if tasks and not settings.task:
        settings = settings.replace(task=",".join(tasks))
    if list_runs is hcp.list_hcp and (known := presets().keys() & tasks):
        settings = settings.or_else(block=min(presets()[task].block for task in known))
    not_classes = frozenset({"cue"} if list_runs is hcp.list_hcp else ())
    runs = with_censored(_read_runs(run_files, settings, findings), settings.censor, every)
    return choose_classes(runs, settings, not_classes, partial, findings), settings


def _read_runs(run_files: list[RunFiles], settings: Settings, findings: Findings) -> list[Run]:
    with findings.problems.collect():
        run_files = with_families(run_files, settings, findings)
    variants = {files.variant: files.name for files in run_files if files.problem is None}
    if len(variants) > 1:
        findings.problems.add(
            "The runs are different kinds of image: "
            f"{listed(f'{kind} ({name})' for kind, name in variants.items())}. Leave all but one "
            "kind out with --exclude-subjects or, in a BIDS folder, choose it with --space."
        )
    read, faulty = [], []
    for files in run_files:
        n_problems = findings.problems.count
        with findings.problems.collect():
            own = findings.about(files.subject)
            read.append((files, _usable(read_run(files, settings, own), files, settings, own)))
        if findings.problems.count > n_problems:
            faulty.append(files.name)
    runs = [run for _, own_runs in read for run in own_runs]
    findings.owners |= {run.name: run.subject for run in runs}
    with findings.problems.collect():
        check_clocks(read)
    with findings.problems.collect():
        check_events_fit(runs, settings.tr, findings)
    with findings.problems.collect():
        check_durations_known(runs, settings, findings)
    with findings.problems.collect():
        runs = select(runs, by_stage(settings)[1])
        refuse_copies(runs, findings.problems)
        refuse_versions(runs, findings)
    findings.problems.raise_any(_how_to_skip(faulty) if 0 < len(faulty) < len(run_files) else "")
    if twice := [name for name, count in Counter(run.name for run in runs).items() if count > 1]:
        raise InputError(
            f"{settings.data} gives several runs the name {twice[0]}. Give each its own."
        )
    if not runs:
        raise InputError(
            f"{settings.data or 'The study'} has no usable runs, so there are no windows. "
            + (" ".join(findings.warnings) or "Check the data and the selection.")
        )
    is_pooled = settings.within is None and not is_own(settings.parcellate)
    if is_pooled and (cause := why_unregistered(runs)):
        findings.about(TOGETHER).warn(
            f"The subjects are not registered to each other: {cause}. They can only be decoded "
            "alone, with --within subject, unless --space chooses a standard space."
        )
    if settings.confounds == "auto":
        _warn_of_missing_confounds(runs, findings)
    return runs


def _warn_of_missing_confounds(runs: list[Run], findings: Findings) -> None:
    with_confounds = {run.subject for run in runs if run.confounds.path}
    for run in runs:
        if with_confounds and run.confounds.path is None:
            subject = run.subject if run.subject in with_confounds else TOGETHER
            findings.about(subject).warn("No confounds file, unlike other runs.", run.name)


def _how_to_skip(faulty: list[str]) -> str:
    if len(faulty) > 3:
        return f"To go on without these {len(faulty)} runs, name them in --exclude-runs."
    return f"To go on with the other runs, add --exclude-runs {shlex.quote(','.join(faulty))}"


def read_run(files: RunFiles, settings: Settings, findings: Findings) -> list[Run]:
    """Read one image's header and text files. An image of several chunks gives several runs."""
    if files.problem is not None:
        raise InputError(files.problem)
    require_utf8(files.name)
    if files.mask is not None and settings.mask is None:
        with findings.problems.collect():
            require_content(files.mask)
    image, header_tr_s = read_series(files.bold)
    image = xcp_d.with_cut_volumes(image, files.name, findings)
    for doubt in image.doubts:
        findings.warn(doubt, files.name)
    blank = "Censored, because they are blank or were cut out:"
    findings.drop("blank_volume", len(image.blank), blank, files.name, noun="volume")
    if files.denoised and files.confounds and settings.confounds == "auto":
        findings.warn("Denoised already, so motion is not regressed. See --confounds.", files.name)
        settings = settings.replace(confounds="none")
    # After a fault, go on with a stand-in, so that the run's other faults are reported too.
    whole = Timing(1.0, image.n_volumes)
    chunks = [Chunk([], 0, image.n_volumes)]
    with findings.problems.collect(), doubting_orientation(image):
        tr_s, start_s = tr_and_start(files, image, header_tr_s, settings.tr, findings)
        whole = Timing(tr_s, image.n_volumes, start_s)
        xcp_d.check_untrimmed(image, volumes_cut(tr_s, start_s))
        if files.events is not None and settings.labels:
            chunks = read_events(files, whole, settings, findings)
            if len(chunks) == 1:
                check_upright(image, whole, chunks[0].events)
    if files.confounds is None and needs_file(settings):
        raise InputError(
            f"{files.bold[0]} has no confounds file, which --confounds or --scrub needs. "
            "Add --derivatives or a confounds column in the manifest, or use --confounds none."
        )
    runs, n_cut = [], volumes_cut(whole.tr_s, whole.start_s)
    for chunk in chunks:
        rows = slice(chunk.first_volume, chunk.first_volume + chunk.n_volumes)
        with doubting_orientation(image):
            confounds = read_confounds(
                files.confounds, rows, image.n_volumes, settings, findings, n_cut
            )
        own_blank = {v - rows.start for v in image.blank if rows.start <= v < rows.stop}
        runs.append(
            Run(
                name=files.name + (f"#{chunk.name}" if chunk.name else ""),
                subject=files.subject,
                timing=replace(whole, n_volumes=chunk.n_volumes),
                events=tuple(chunk.events),
                image=replace(image, first_volume=rows.start, n_volumes=chunk.n_volumes),
                confounds=replace(confounds, censored=confounds.censored | own_blank),
                events_path=files.events_path,
                mask=files.mask,
                group=files.group,
                task=files.task,
                session=files.session,
                run_label=files.run_label,
                meshes=files.meshes,
                columns={name: cell for name, cell in files.columns.items() if cell},
            )
        )
    return runs


def _usable(
    runs: list[Run], files: RunFiles, settings: SourceSettings, findings: Findings
) -> list[Run]:
    of_run = labels_of_run(files, settings)
    usable = []
    for run in runs:
        if settings.tasks_as_classes and run.task is None and settings.needs_labels:
            raise InputError("--tasks-as-classes needs a task for each run. Add a `task` column.")
        if (settings.tasks_as_classes or of_run) and run.events_path is None:  # a resting run
            whole = Event(run.timing.start_s, run.n_volumes * run.tr, run.task or "run")
            run = replace(run, events=(with_run_columns(whole, files, settings, of_run),))
        if settings.needs_labels and not run.events:
            cause = "events file has no events" if run.events_path else "events file is missing"
            findings.warn(f"Skipped: the run's {cause}.", run.name)
        elif len(run.confounds.censored) == run.n_volumes:
            findings.warn("Skipped: every volume of the run is censored.", run.name)
        else:
            usable.append(run)
    return usable
