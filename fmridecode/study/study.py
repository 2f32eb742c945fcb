"""`Study`: the runs of one task, their windows and the class list."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

import nibabel as nib
import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.config.loading import validated
from fmridecode.config.settings import Augment, CacheSettings, Settings, SplitSettings
from fmridecode.config.values import is_own
from fmridecode.errors import InputError, counted, listed
from fmridecode.flow.options import FlowArguments, FlowOptions
from fmridecode.records import Array, Run, Window
from fmridecode.samples.base import ROLE
from fmridecode.samples.plan import Plan, make_plan, rule_of
from fmridecode.samples.windows import Rule
from fmridecode.sources.families import is_hcp
from fmridecode.sources.listing import plain_label, subject_key
from fmridecode.sources.registration import require_registered
from fmridecode.spaces.base import Space
from fmridecode.spaces.regions import RegionSpace
from fmridecode.spaces.volume import as_volume
from fmridecode.study.loaded_run import LoadedRun, Order, feature_order
from fmridecode.study.summary import study_html
from fmridecode.study.voxel_source import VoxelSource
from fmridecode.targets.base import Target
from fmridecode.targets.catalogue import target_of
from fmridecode.targets.unlabelled import Unlabelled

if TYPE_CHECKING:
    import pandas as pd

    from fmridecode.flow.batches import Flow
    from fmridecode.inference.cross_decoding import Sides
    from fmridecode.inference.exchangeability import Exchangeability
    from fmridecode.inference.folds import Fold, Split
    from fmridecode.study.samples import StoredSamples
    from fmridecode.study.splitter import Splitter

Loader = Callable[[LoadedRun, list[Window]], Any]
Parts = tuple["Study", "Study", "Study"]
By = Literal["auto", "subject", "group", "run"]


class Study:
    """Runs, with the settings that turn them into samples.

    Make one with `open_study` or `make_study`. `len(study)` is the number of samples.
    """

    def __init__(
        self,
        voxel_source: VoxelSource,
        plan: Plan,
        part: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.voxel_source, self.plan, self.part = voxel_source, plan, part
        self._settings = settings or voxel_source.settings
        # Of a part from `split` or `folds`: the unit that was kept whole.
        self.divided_by: str | None = None

    @property
    def settings(self) -> Settings:
        """The settings that it was opened with, as attributes."""
        return self._settings

    @property
    def runs(self) -> list[Run]:
        """The runs, each with the attributes of a `LoadedRun` but not its cleaned data."""
        return self.plan.runs

    @property
    def windows(self) -> list[Window]:
        """A `Window` for each sample, in the order of `table`."""
        return self.plan.windows

    @property
    def classes(self) -> list[str]:
        """The classes in alphabetical order, which is that of the one-hot columns."""
        return self.plan.classes

    @property
    def subjects(self) -> list[str]:
        """The subjects, in the order of their runs."""
        return list(dict.fromkeys(run.subject for run in self.runs))

    @property
    def simulated(self) -> bool:
        """Whether the data is simulated."""
        return self.voxel_source.simulated

    @property
    def warnings(self) -> list[str]:
        """What was doubtful in the data, without being a fault. Reading voxels may add to it."""
        return list(dict.fromkeys([*self.plan.warnings, *self.voxel_source.warnings]))

    @property
    def space(self) -> Space:
        return self.voxel_source.space

    @property
    def mask_image(self) -> nib.Nifti1Image:
        """The brain mask, on the grid of the samples. Its axes are the given `mask`'s, or RAS."""
        return as_volume(self.space, "mask_image", "Use to_image.").mask_image

    @property
    def labels(self) -> Array:
        """Each window's class, as its position in `classes`; or -1, in a study without labels."""
        if not self.settings.labels:
            return np.full(len(self), -1)
        return self.target.strata(self.samples.y)

    @property
    def table(self) -> pd.DataFrame:
        """A row per sample, in the order of `arrays`, with every column of its event.

        The families are in `group`; or in `family`, where the data has a `group` of its own.
        """
        table = self.samples.table
        own = {"group": "family", "event_group": "group"} if "event_group" in table else {}
        return table.rename(columns=own).copy()

    @property
    def target(self) -> Target:
        if not self.settings.labels:
            return Unlabelled()
        return target_of(self.classes, self.settings.target, self.settings.metric)

    @cached_property
    def samples(self) -> StoredSamples:
        # pandas is slow to import, and `inspect` and `prepare` have no need of it.
        from fmridecode.study.samples import StoredSamples, window_table

        table = window_table(self.windows, self.runs, self.plan.events)
        if self.settings.calibrate:
            from fmridecode.study.calibration import roles_in

            table[ROLE] = roles_in(self, table)
        block = self.plan.rule.block
        return StoredSamples(self.voxel_source.of_samples, self.windows, table, self.target, block)

    def split(
        self,
        by: str | None = None,
        seed: int | None = None,
        *,
        test_share: float | None = None,
        validation_share: float | None = None,
    ) -> Parts:
        """Divide the study once.

        Args:
            by: The unit that is kept whole: `"subject"`, `"group"` (family), `"run"`, `"time"` or
                a column of `table`. By default, the setting `split`.
            seed: The seed of the draw. By default, the setting.
            test_share: The test's share of the units. By default, the setting.
            validation_share: Validation's share of the rest. By default, the setting.

        Returns:
            Training, validation and test studies, which share this one's classes and grid.

        Raises:
            InputError: There are too few units, or the study was opened with `within`.
        """
        shares = {"test_share": test_share, "validation_share": validation_share}
        return self._divided(None, split=by, seed=seed, **shares)[0]

    def folds(
        self, count: int | Literal["all"], by: str | None = None, seed: int | None = None
    ) -> list[Parts]:
        """Divide the study for cross-validation, so that every run is tested exactly once.

        Args:
            count: The number of folds, or `"all"` to leave one unit out at a time.
            by: The unit that is kept whole: `"subject"`, `"group"` (family), `"run"`, `"time"` or
                a column of `table`. By default, the setting `split`.
            seed: The seed of the draw. By default, the setting.

        Returns:
            The training, validation and test studies of each fold.

        Raises:
            InputError: There are too few units, or the study was opened with `within`.
        """
        return self._divided(count, split=by, seed=seed)

    def cv(
        self, folds: int | Literal["all"] = 5, split: str | None = None, seed: int | None = None
    ) -> Splitter:
        """Make a scikit-learn splitter with the folds of `train`, for the rows of `arrays`.

        Args:
            folds: Their number, or `"all"` to leave one unit out at a time.
            split: The unit that is kept whole, as `by` is for `folds`. By default, the setting.
            seed: The seed of the draw. By default, the setting.

        Returns:
            What scikit-learn takes as `cv`. Its training rows are all that a fold may learn from.

        Raises:
            InputError: There are too few units, or the study was opened with `within`.
        """
        from fmridecode.study.splitter import Splitter

        return Splitter(self._split(folds, split=split, seed=seed).folds, len(self))

    def flow(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        loader: Loader | None = None,
        **more: Unpack[FlowArguments],
    ) -> Flow:
        """Batch the samples. The order depends on the seed and the epoch, never on threads.

        Args:
            batch_size: Samples per batch.
            shuffle: Give each epoch a new order.
            seed: The seed of the order and of augmentation.
            loader: A function `(run, windows)` that returns one sample per window.
            **more: The keywords below.

        Keyword Args:
            cnn: `"3d"` for whole blocks, or `"2d"` for axial slices. By default, the setting.
            threads: Loader threads.
            prefetch: Batches that are made ahead, from what another process reads. With 0, or by
                default if the study fits in memory, no process is started.
            balance: Sample every class equally often.
            shard: `(rank, count)`, for one of `count` disjoint shares of the samples.
            repeat: The passes that make one epoch.
            cache: Keep the samples in memory after the first pass.
            hold: Hold the runs in memory, if they are small (as region series are), so that a
                batch costs next to nothing. `train` does so itself.
            augment: An `Augment`, or its fields as a dictionary.
            timeout_s: How long a batch may take before `FeedError` is raised. By default 900.

        Returns:
            The flow.

        Raises:
            InputError: A keyword is at fault, a validation or test part would be augmented, or
                the delay is `"auto"`.
        """
        self._require_delay()
        given = {"batch_size": batch_size, "shuffle": shuffle, "seed": seed, "loader": loader}
        options: dict[str, Any] = {"cnn": self.settings.cnn, **given, **more}
        is_held_out = self.part in ("validation", "test")
        if FlowOptions.of(**options).augment != Augment() and is_held_out:
            raise InputError(f"Augmentation is for training only, not for the {self.part} part.")
        flow = self.samples.flow(**options)
        flow.is_held_out = is_held_out
        return flow

    def arrays(
        self,
        loader: Loader | None = None,
        groups: By = "auto",
        *,
        order: Order = "C",
        keep_time: bool = False,
    ) -> tuple[Array, Array, Array]:
        """Load the samples for scikit-learn.

        Args:
            loader: A function `(run, windows)`, whose samples are flattened to rows.
            groups: `"subject"` and `"group"` give each sample's family, or its subject where that
                is unknown; `"run"` gives its run. `"auto"` is by run only with one subject
                whose runs are known.
            order: Of the voxels. `"C"` is nilearn's, for `mask_image`; `"F"` has x fastest.
            keep_time: Give `X` as (samples, features, time), for decoders of coupling.

        Returns:
            `X, y, groups`, with a row for each row of `table`. A row of `X` holds the features,
            averaged over the window.

        Raises:
            InputError: `groups` or `order` is unknown, the families or runs that `groups` asks
                for are not known, or the delay is `"auto"`.
        """
        if groups not in get_args(By):
            raise InputError(f"groups is one of {listed(get_args(By))}, not {groups!r}.")
        if groups == "group" and any(run.group is None for run in self.runs):
            raise InputError("The study has no families. Open it with groups=FILE.")
        self._require_delay()
        knows_runs = self.settings.samples != "maps" or all(run.run_label for run in self.runs)
        if groups == "run" and not knows_runs:
            raise InputError("Maps of one scan share its noise. Give the table a `run` column.")
        by_run = groups == "run" or (groups == "auto" and len(self.subjects) < 2 and knows_runs)
        samples, table = self.samples.through(loader), self.samples.table
        columns = feature_order(self.space, order) if loader is None else slice(None)
        rows = [chunk[:, columns] for chunk in (samples.chunks() if keep_time else samples.means())]
        shape = (0, samples.space.n_features, samples.n_times)[: 3 if keep_time else 2]
        units = table["run"] if by_run else table["group"].fillna(table["subject"])
        return (
            np.concatenate([np.empty(shape, np.float32), *rows]),
            np.array(self.target.values(table).tolist()),
            np.array(units.tolist()),
        )

    def to_image(self, values: Array, order: Order = "C") -> Any:
        """Put one value per feature, such as a row of `arrays`, back in its place.

        Args:
            values: The values, of shape (features,).
            order: That of `arrays`.

        Returns:
            As the data is: a NIfTI or CIFTI image, GIFTI images by hemisphere, or a DataFrame.

        Raises:
            InputError: `values` has another shape, or `order` is unknown.
        """
        if np.shape(values) != (self.space.n_features,):
            raise InputError(
                f"to_image takes one value for each of the {self.space.n_features:,} "
                f"{self.space.feature_noun}s, not the shape {np.shape(values)}. Give one row."
            )
        ours = np.empty(len(values), np.float32)
        ours[feature_order(self.space, order)] = values
        return self.space.to_image(ours)

    def prepare(self) -> list[str]:
        """Clean the runs into the cache now, rather than on first use.

        Returns:
            A digest of each run's voxels.

        Raises:
            InputError: An image is damaged, or has changed since the study was opened.
        """
        source = self.voxel_source.of_samples
        return source.contents([source.index[run.name] for run in self.runs])

    def __len__(self) -> int:
        return len(self.windows)

    def __repr__(self) -> str:
        counts, rule = Counter(window.condition for window in self.windows), self.plan.rule
        origin = "simulated" if self.simulated else None
        classes = listed(f"{n} {counts[n]}" for n in self.classes) if self.classes else "no labels"
        kind = " ".join(filter(None, [origin, self.settings.task, self.part]))
        return (
            f"Study({kind or 'unnamed'}: {counted(len(self.subjects), 'subject')}, "
            f"{counted(len(self.runs), 'run')}, {counted(len(self), rule.noun)}{rule}; "
            f"{self.target_summary() or classes})"
        )

    def _repr_html_(self) -> str:
        return study_html(self)

    def target_summary(self) -> str | None:
        """Describe a continuous target.

        Returns:
            Its name, range and mean in words; `None` for classes.
        """
        if (column := self.settings.target) is None or not self.windows:
            return None
        values = [float(self.plan.events[w.run][w.event].columns[column]) for w in self.windows]
        return f"{column} from {min(values):g} to {max(values):g}, mean {np.mean(values):.3g}"

    @property
    def private_files(self) -> list[Path]:
        """The files of personal data. Outputs get no wider permissions than these have."""
        tables = self.voxel_source.findings.personal_tables
        return tables if self.simulated else self.voxel_source.files + tables

    def relatives(self, subject: str) -> set[str]:
        """The plain names of a subject and of their family, even of those who were not chosen."""
        return self._family_members.get(subject_key(subject), {subject_key(subject)})

    def contents(self) -> dict[str, str]:
        """The digests of `prepare`, by the runs' names."""
        return dict(zip((run.name for run in self.runs), self.prepare(), strict=True))

    def checksums(self) -> list[str]:
        """A checksum of all of each run's voxels. The digests of `prepare` take only a sample."""
        self.prepare()
        source = self.voxel_source
        return [source.checksum(source.index[run.name]) for run in self.runs]

    def make_split(self, settings: SplitSettings, learned: Collection[str] = ()) -> Split:
        """Every job and every `split` or `folds` comes through here, and meets the same checks.

        The runs named in `learned` are never tested.
        """
        from fmridecode.inference.folds import make_split
        from fmridecode.study.calibration import testable_rows

        self.require_registered()
        table, design = self.samples.table, self.exchangeability(settings)
        if design.cuts_runs and self.settings.hrf_delay == "auto":
            raise InputError(
                f"--hrf-delay auto reads whole runs, and with --split {design.by} those hold the "
                "test. Give a number."
            )
        spans = self.event_spans_s() if design.by == "time" else None
        testable, notes = testable_rows(self, design) if design.is_calibrated else (True, [])
        split = make_split(
            design, settings, spans, ~table["run"].isin(learned).to_numpy() & testable
        )
        split.notes.extend(notes)
        self.check_samples_apart(split)
        if split.by == "subject" and not self.simulated and is_hcp(table["run"].unique()):
            split.notes.append(
                "Many HCP subjects are twins or siblings. To keep them together, put HCP's "
                "restricted table into the data's folder, or give it as --groups."
            )
        if column := self.settings.target:
            split.notes.extend(_unvarying_subjects(table["subject"], self.samples.y[:, 0], column))
        return split

    def check_samples_apart(self, split: Split) -> None:
        """Refuse folds between which this kind of sample would leak."""
        if split.design.is_by_column:
            self.check_volumes_apart(split)
        else:
            table = self.samples.table
            self.plan.rule.check_folds(self.runs, (fold.runs(table) for fold in split.folds))

    def check_volumes_apart(self, split: Split) -> None:
        if split.design.cuts_runs and self.settings.samples != "maps":
            _check_volumes_apart(self.samples.table, split, self.plan.rule)

    def require_registered(self) -> None:
        """Unless the features are each subject's own regions, which need no common space."""
        is_of_regions = self.runs[0].image is None and type(self.space) is RegionSpace
        if not (is_own(self.settings.parcellate) or is_of_regions):
            require_registered(self.runs)

    def exchangeability(self, settings: SplitSettings) -> Exchangeability:
        from fmridecode.inference.exchangeability import Exchangeability

        return Exchangeability.of(self.samples.table, self.target, settings, self.runs)

    def sides(self, settings: SplitSettings, partial: bool = False) -> Sides:
        from fmridecode.inference.cross_decoding import sides_of

        return sides_of(self.samples.table, self.runs, settings, partial)

    def take(self, rows: Array, part: str | None = None) -> Study:
        """The study of these rows of the table."""
        windows = [self.windows[row] for row in rows]
        whole = self.only({window.run for window in windows}, part)
        is_cut = whole.plan.cuts_runs_apart or len(windows) < len(whole)
        return whole.with_plan(replace(whole.plan, windows=windows, cuts_runs_apart=is_cut))

    def only(self, names: Collection[str], part: str | None = None) -> Study:
        """Keep some of the runs.

        Args:
            names: The runs' names. Those that the study lacks are ignored.
            part: What to call the new study, such as `"train"`.

        Returns:
            The study of those runs, with the same classes and grid.
        """
        names = set(names)
        runs = [run for run in self.runs if run.name in names]
        windows = [window for window in self.windows if window.run in names]
        plan = replace(self.plan, runs=runs, windows=windows)
        return Study(self.voxel_source, plan, part or self.part, self.settings)

    def restated(self) -> Settings:
        """Settings that open this study again, even if it is only a part of the one they named."""
        if self.plan.cuts_runs_apart:
            raise InputError(
                "This study is a part of its runs, which no settings could record. Give the whole "
                "study, with split='time' or with train_on and test_on."
            )
        if len(self.runs) == len(self.voxel_source.runs):
            return self.settings
        return self.settings.replace(runs=[run.name for run in self.runs])

    def under(self, settings: Settings) -> Study:
        """With other settings, which must be the same for the data.

        The cache may differ, and so may the split, which decides whether LSS betas use the labels.
        """
        source, plan = self.voxel_source, self.plan
        uses_labels = rule_of(settings).uses_labels
        has_other_betas = uses_labels != rule_of(source.settings).uses_labels
        if has_other_betas:
            whole = self.recut(replace(plan.rule, uses_labels=uses_labels))
            plan = whole.with_windows(self.windows, self.classes).plan
        has_other_cache = settings.values(CacheSettings) != source.settings.values(CacheSettings)
        if has_other_betas or has_other_cache:
            source = source.under(settings)
        return Study(source, plan, settings=settings)

    def with_plan(self, plan: Plan) -> Study:
        return Study(self.voxel_source, plan, self.part, self.settings)

    def with_windows(self, windows: Sequence[Window], classes: list[str] | None = None) -> Study:
        return self.with_plan(
            replace(self.plan, windows=list(windows), classes=classes or self.classes)
        )

    def recut(self, rule: Rule) -> Study:
        """The same runs and cleaned voxels under another window rule."""
        findings = self.voxel_source.findings
        is_one_of_many = len(self.subjects) == 1 and len(self.runs) < len(self.voxel_source.runs)
        own = findings.of_subject(self.subjects[0]) if is_one_of_many else findings
        return self.with_plan(make_plan(self.runs, rule, own))

    @cached_property
    def _family_members(self) -> dict[str, set[str]]:
        runs = (run for run in self.voxel_source.runs if run.group)
        families = {subject_key(run.subject): plain_label(str(run.group)) for run in runs}
        families |= self.voxel_source.findings.families
        members = defaultdict(set)
        for subject, family in families.items():
            members[family].add(subject)
        return {subject: members[family] for subject, family in families.items()}

    def __sklearn_clone__(self) -> Study:
        """An estimator's `study` is shared between its clones, and not copied."""
        return self

    def _divided(self, folds: int | str | None, **given: Any) -> list[Parts]:
        split = self._split(folds, **given)
        return [self._parts(fold, split.by) for fold in split.folds]

    def _split(self, folds: int | str | None, **given: Any) -> Split:
        if self.settings.within:
            raise InputError(
                "With within='subject' each subject has its own folds. Open one with subjects=NAME."
            )
        values = self.settings.values(SplitSettings) | {"folds": folds}
        split = self.make_split(
            validated(values | {k: v for k, v in given.items() if v is not None})
        )
        for note in split.notes:
            log.warning("%s", note)
        return split

    def _parts(self, fold: Fold, by: str) -> Parts:
        train, validation, test, *_ = (self.take(rows, part) for part, rows in fold.parts.items())
        train.divided_by = validation.divided_by = test.divided_by = by
        return train, validation, test

    def _require_delay(self) -> None:
        if self.settings.hrf_delay == "auto":
            raise InputError(
                "Only `train` can choose the delay, since it must not see test runs. Open the "
                "study with hrf_delay as a number of seconds."
            )

    def event_spans_s(self) -> Array:
        """The seconds of its run that each sample's event bears on."""
        from fmridecode.inference.time_folds import event_spans

        table, kind = self.samples.table, self.settings.samples
        if kind == "runwise" or table["onset"].isna().any():
            raise InputError(
                "--split time needs each sample's onset, which run-wise betas and maps without an "
                "`onset` column lack. Use --samples lss, or --split run."
            )
        if self.plan.rule.uses_labels:
            raise InputError(self.plan.rule.time_split_fault)
        if kind != "windows":
            return event_spans(table)
        start_s, tr_s = timing_of(table, self.runs)
        first, count = table[["first_volume", "n_volumes"]].to_numpy().T
        return event_spans(table, (start_s + tr_s * np.array([first, first + count])).T)


def timing_of(table: pd.DataFrame, runs: Sequence[Run]) -> Array:
    """The start time and the TR of each row's run, in seconds, as (2, rows)."""
    timing = {run.name: (run.timing.start_s, run.tr) for run in runs}
    return np.array(table["run"].map(timing).tolist()).T


def _check_volumes_apart(table: pd.DataFrame, split: Split, rule: Rule) -> None:
    """For a split by a column that varies within runs."""
    if rule.uses_labels:
        raise InputError(
            f"These LSS betas were estimated with the labels of their whole run, which --split "
            f"{split.by} cuts apart. Open the study with split={split.by!r}."
        )
    starts = table["first_volume"].to_numpy() + split.design.runs * 2**32
    for fold in split.folds:
        known, tested = np.sort(starts[fold.known]), starts[fold.test]
        before, after = (np.searchsorted(known, tested + k) for k in (1 - rule.block, rule.block))
        if (shared := table["run"].iloc[fold.test[after > before]]).size:
            raise InputError(
                f"In {listed(shared.unique(), 3)}, the windows of different events overlap, so "
                f"--split {split.by} would put a volume on both sides. {rule.shortening}, or "
                "--split run."
            )


def _unvarying_subjects(subjects: pd.Series, values: Array, column: str) -> list[str]:
    """A note on those whose target is constant, where that of the others varies."""
    each = subjects.to_frame().assign(value=values).groupby("subject")["value"]
    is_flat = each.nunique() == 1
    if is_flat.all() or not len(flat := is_flat.index[is_flat & (each.size() > 1)]):
        return []
    return [
        f"The {column} of subject {listed(flat, 5)} never varies, unlike the others'. If it was "
        "not really measured, it lowers the score: leave them out with --exclude-subjects."
    ]
