"""`predict` on one run: a window at every volume and, for classes, the episodes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.decoding.ensemble import Ensemble, usual_folds, with_persistence
from fmridecode.analyses.decoding.models import Models
from fmridecode.analyses.decoding.new_data import agreeing, chosen_for
from fmridecode.analyses.decoding.novelty import persistence
from fmridecode.analyses.decoding.provenance import Learned
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.trained_models import decoding as files
from fmridecode.analyses.trained_models.decoding import Decoding
from fmridecode.analyses.trained_models.episodes import find_episodes, overlap_scores, unknown_state
from fmridecode.errors import InputError, listed
from fmridecode.records import REST, UNLABELLED, Array, Run, Window
from fmridecode.report.timelines import decoding_figure
from fmridecode.results.tables import save_table
from fmridecode.samples.cleaning import as_float, kept_volumes
from fmridecode.samples.windows import class_events, covered
from fmridecode.sources.images import series
from fmridecode.sources.layouts.single_image import subject_in
from fmridecode.study.loaded_run import stored_rows
from fmridecode.study.study import Loader, Study
from fmridecode.study.variants import variant_of

_FILES = ("probabilities.tsv", "events.tsv", "decoding.png")
_USUAL_THRESHOLD = 0.6


@dataclass(frozen=True, eq=False)
class _Windows:
    """A run's windows that hold no censored volume, and the answer for each."""

    study: Study
    firsts: Array
    block: int
    delay_s: float
    answers: Array

    @property
    def run(self) -> Run:
        return self.study.runs[0]

    def by_volume(self, values: Array) -> Array:
        """From a row for each window: causally, that which ends at each volume; or `averaged`."""
        if not self.study.settings.causal:
            return self.averaged(values)
        rows = np.full((self.run.n_volumes, values.shape[1]), np.nan)
        rows[self.firsts + self.block - 1] = values
        return rows

    def averaged(self, values: Array) -> Array:
        """Each volume's mean over the windows that hold it, or NaN where none does."""
        sums = np.zeros((self.run.n_volumes, values.shape[1]))
        counts = np.zeros((self.run.n_volumes, 1))
        for offset in range(self.block):
            sums[self.firsts + offset] += values
            counts[self.firsts + offset] += 1
        return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)

    def share_of(self, marked: Array) -> Array:
        """The share of each window's volumes that are marked."""
        counts = np.cumsum([0, *marked])
        return np.asarray(counts[self.firsts + self.block] - counts[self.firsts]) / self.block

    def table(self) -> pd.DataFrame:
        volumes = np.arange(self.run.n_volumes)
        time = np.round(self.run.timing.start_s + volumes * self.run.tr, 4)
        return pd.DataFrame({"volume": volumes, "time": time})


def decode_run(
    result: Result, study: Study, loader: Loader | None, is_scored: bool, threshold: float | None
) -> Decoding:
    """`is_scored` if the run came with its true events."""
    ensemble, knows_subject = _ensemble_for(result, study, is_scored)
    models = Models.of(result, study, loader)
    if models.is_own(*study.prepare()):
        if is_scored:
            raise InputError(
                f"{study.runs[0].bold} is in --own-data too, so its episodes cannot be scored. "
                "Drop --events, or give another run."
            )
        log.warning(
            "This run is in --own-data too, so the model does better here than on new ones."
        )
    windows = _slide(ensemble, models, study, loader)
    if not result.classes:
        return files.saved_predictions(result, study, _values(result, windows, is_scored))
    if threshold is None:  # a model that knows rest needs no other way to say "no task"
        usual_threshold = max(_USUAL_THRESHOLD, 0.5 + 0.5 / len(result.classes))
        threshold = 0.0 if REST in result.classes else usual_threshold
    run, classes, settings = windows.run, result.classes, study.settings
    table, support, confidence = _probabilities(ensemble, windows)
    states = [*classes, unknown_state(classes)]
    episodes = find_episodes(support, states, run.timing, windows.delay_s, threshold, confidence)
    detected = [event for event, _ in episodes]
    true = [e for e in class_events(run, settings.merge_gap) if e.condition in classes]
    overlap = None
    if is_scored:
        seen = None if subject_in(run.bold) is None else knows_subject
        of_classes = [event for event in detected if event.condition in classes]
        overlap = overlap_scores(of_classes, true) | {"seen_subject": seen}
    rows = [(e.onset_s, e.duration_s, e.condition, sure) for e, sure in episodes]
    as_events = pd.DataFrame(rows, columns=files.EPISODE_COLUMNS)
    simulated, folder = files.is_simulated(result, study), files.folder_for(result, study, _FILES)
    title = f"{run.name}{' (simulated)' if simulated else ''}"
    figure = decoding_figure(table, states, windows.delay_s, detected, true, title)
    about = {
        "bold": str(settings.data),
        "hrf_delay": windows.delay_s,
        "threshold": threshold,
        "note": open_set_note(result),
        "overlap": overlap,
    }
    with files.writing_into(folder, result, study, about) as scratch:
        save_table(scratch / "probabilities.tsv", table)
        save_table(scratch / "events.tsv", as_events)
        figure.savefig(scratch / "decoding.png")
    return Decoding(folder, table, simulated, as_events, overlap)


def open_set_note(result: Result) -> str:
    return (
        f"Probabilities are among the trained classes only ({listed(result.classes, 8)}). A state "
        f"that is unlike them all is '{unknown_state(result.classes)}', but one that resembles a "
        "class is taken for it."
    )


def _ensemble_for(result: Result, study: Study, is_scored: bool) -> tuple[Ensemble, bool]:
    """The models that decode the run, and whether they learned from its subject.

    Where the episodes are scored, a fold that held out the run and its subject comes first.
    """
    (run,), (content,) = study.runs, study.prepare()
    if not is_scored:
        replayed = None
        if result.settings.causal:
            replayed = Ensemble.for_first_volume(result, series.first_row(run.series))
        return replayed or Ensemble.for_run(result, content), False
    learned = Learned(result, study)
    if not (judges := learned.judges(run, content)).folds:
        raise InputError(
            f"The model of {result.folder} learned from {run.bold}, so its episodes cannot be "
            "scored. Drop --events, or give a run that the model was not trained on."
        )
    versions = learned.with_versions(run, content).split("+")
    own = [other["name"] for other in result.record["runs"] if other["content"] in versions]
    folds = usual_folds(result) if judges.folds == result.folds and not own else judges.folds
    return Ensemble(result, agreeing(result, folds), own), judges.know_subject


@stage("Decoding the run")
def _slide(ensemble: Ensemble, models: Models, study: Study, loader: Loader | None) -> _Windows:
    result, folds, (run,) = ensemble.result, ensemble.folds, study.runs
    chosen, rule = chosen_for(result, study.settings, folds[0]), study.plan.rule
    block, delay_s = chosen.pop("block", rule.block), chosen.pop("hrf_delay", rule.delay_s)
    if study.settings.hrf_delay == "auto":
        delay_s = result.delay_s(folds)
    study = variant_of(study, chosen)
    study = study.with_plan(replace(study.plan, rule=replace(rule, block=block)))
    study.prepare()
    kept = kept_volumes(study.voxel_source.as_cleaned(0))
    firsts = [i for i in range(run.n_volumes - block + 1) if kept[i : i + block].all()]
    answers = np.empty((0, len(result.target.outputs)))
    if firsts:
        windows = [Window(run.name, -1, UNLABELLED, first, block) for first in firsts]
        study = study.with_windows(windows)
        samples = study.samples.through(loader)
        answers = ensemble.answers([models(fold).predict(samples) for fold in folds])
    return _Windows(study, np.array(firsts, int), block, delay_s, answers)


def _probabilities(ensemble: Ensemble, windows: _Windows) -> tuple[pd.DataFrame, Array, Array]:
    """The table by volume; and the support and the confidence of each class and of `unknown`."""
    classes, source = ensemble.result.classes, windows.study.voxel_source
    stored = stored_rows(source, 0)[:, : source.space.n_features]
    alike = np.array(
        [0, *itertools.starmap(persistence, itertools.pairwise(map(as_float, stored)))]
    )
    after_alike = ensemble.is_too_persistent(alike)
    # With hindsight, the first volume of such a stretch belongs to it too.
    in_stretch = after_alike | np.append(after_alike[1:], False)
    means = windows.study.samples.means() if len(windows.firsts) else ()
    by_scores = ensemble.states(windows.answers, means)
    states = live = with_persistence(by_scores, windows.share_of(in_stretch))
    if windows.study.settings.causal:
        live = with_persistence(by_scores, windows.share_of(after_alike))
    shown = windows.by_volume(windows.answers)
    columns = {
        "predicted": [None if np.isnan(row[0]) else classes[row.argmax()] for row in shown],
        **{f"p_{name}": shown[:, k] for k, name in enumerate(classes)},
        "unknown": windows.by_volume(live)[:, 1:].sum(axis=1),
    }
    among_classes = ensemble.held_out.calibrated(windows.answers)
    is_class, unknown = states[:, :1], states[:, 2:]
    if ensemble.background is not None:
        unlike = windows.share_of(ensemble.background.is_unlike_rest(map(as_float, stored)))
        unknown = unknown + states[:, 1:2] * unlike[:, None]
    # The threshold is for a probability among the classes, which other states can only veto.
    support, confidence = (
        windows.averaged(np.hstack([among_classes * factor, unknown]))
        for factor in (np.minimum(2 * is_class, 1), is_class)
    )
    return windows.table().assign(**columns), support, confidence


def _values(result: Result, windows: _Windows, has_events: bool) -> pd.DataFrame:
    """Of a continuous target, beside the truth where an event covers the volume."""
    table, run = windows.table(), windows.run
    if has_events:
        true = np.full(run.n_volumes, np.nan)
        for event in run.events:
            span = covered(event, run.timing, windows.delay_s)
            value = float(event.columns.get(result.metrics["target"], "nan"))
            true[max(span.start, 0) : max(span.stop, 0)] = value
        table["true"] = true
    return table.assign(predicted=windows.by_volume(windows.answers)[:, 0])
