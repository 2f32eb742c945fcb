"""A job of `rois` or `searchlight`, planned: its parts, and the blocks that they are saved in."""

from __future__ import annotations

import hashlib
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.files import atomic
from fmridecode._runtime.progress import log, progress
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.delay_check import default_delay, needs_a_delay
from fmridecode.analyses.local.design import Design
from fmridecode.analyses.local.engine import EachAlone, Fitter, decode_blocks
from fmridecode.analyses.local.neighbourhoods import Neighbourhoods, regions, spheres
from fmridecode.analyses.local.ridge import BatchedRidge
from fmridecode.config.models import CLASSICAL, FROM_PYTHON
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.catalogue import decoder_for
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.folds import Split
from fmridecode.jobs.decodable import check_decodable
from fmridecode.jobs.job import OwnCode
from fmridecode.records import Array
from fmridecode.results.workspace import BLOCK_PREFIX
from fmridecode.sources.registration import why_unregistered
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import share_an_axis
from fmridecode.study.opening import study_of
from fmridecode.study.study import Study
from fmridecode.study.subjects import Subjects, cross_validated, each_subject
from fmridecode.study.variants import at_delay

_USUAL_PERMUTATIONS = 1000


def with_defaults(settings: Settings, command: str) -> Settings:
    """Ridge is the decoder, and regions are few enough to permute."""
    settings = settings.replace(model="ridge") if settings.model == "default" else settings
    cheap = command == "rois" and settings.model == "ridge"
    return settings.or_else(permutations=_USUAL_PERMUTATIONS * cheap)


@dataclass(frozen=True, eq=False)
class Part:
    """Samples that share their folds: one subject's, or else the whole study's."""

    job: LocalJob
    study: Study

    @cached_property
    def split(self) -> Split:
        return self.study.make_split(self.job.folding)

    @property
    def neighbourhoods(self) -> Neighbourhoods:
        return self.job.neighbourhoods(self.study.space)

    def fitter(self, permutations: int = 0) -> Fitter:
        settings, study = self.job.folding, self.study
        # Subjects with one design must not all get the same permutations.
        seed = settings.seed ^ zlib.crc32(study.subjects[0].encode())
        strata = study.sides(settings).strata
        design = Design.of(study.samples, self.split.folds, strata, permutations, seed)
        if settings.model == "ridge":
            return BatchedRidge(design, settings.alpha, settings.class_weights)
        return EachAlone(design, self.job.decoder)

    @cached_property
    def _digest(self) -> str:
        """Blocks are named by all that they depend on, so that stale ones are never read."""
        study, members = self.study, self.neighbourhoods.members
        digest = hashlib.sha256(
            repr((study.contents(), study.windows, study.space.digest)).encode()
        )
        arrays = [study.samples.y, members.indptr, members.indices]
        arrays += [rows for fold in self.split.folds for rows in fold.parts.values()]
        arrays += [run.confounds.values for run in study.runs if run.confounds.values is not None]
        digest.update(repr([(run.events, run.other_events) for run in study.runs]).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:32]

    def paths(self, folder: Path) -> dict[int, Path]:
        """Each block's file, by its first neighbourhood."""
        starts = range(0, len(self.neighbourhoods), self.fitter().block)
        return {
            start: folder / "blocks" / f"{BLOCK_PREFIX}{self._digest}-{start}.npz"
            for start in starts
        }

    def decode(self, folder: Path, share: slice, label: str) -> None:
        """Those blocks of the share that are not yet saved."""
        paths, settings = self.paths(folder), self.job.settings
        if not (missing := [start for start in list(paths)[share] if not paths[start].exists()]):
            return
        fitter, members = self.fitter(settings.permutations), self.neighbourhoods.members
        fast, keep = isinstance(fitter, BatchedRidge), self.job.command == "rois"
        # Other decoders have threads of their own.
        threads = (settings.threads or resources.default_threads()) if fast else 1
        with one_blas_thread(), progress(label, len(missing)) as advance:
            blocks = decode_blocks(fitter, members, missing, threads, keep)
            for start, block in zip(missing, blocks, strict=True):
                with atomic(paths[start]) as scratch:
                    np.savez(scratch, **vars(block))
                advance()

    def saved(self, folder: Path, name: str) -> Iterator[Array]:
        """One field of `Block`, a block at a time."""
        return (_load(path, name) for path in self.paths(folder).values())


@dataclass(frozen=True, eq=False)
class LocalJob:
    command: str
    study: Study
    decoder: Decoder
    # Each subject's study with `--within`, or else the whole one under no name.
    studies: dict[str, Study]
    skipped: dict[str, str]
    # Why there can be no map of the group, if there cannot.
    unregistered: str | None
    warnings: list[str]

    @classmethod
    def of(cls, command: str, study: Study, code: OwnCode) -> LocalJob:
        settings = study.settings
        _check_options(command, settings, code)
        check_decodable(study, sees_coupling=False)
        decoder = decoder_for(settings, study.target, code.model)
        runs = [run for run in study.runs if run.image]
        cause, apart, warnings = why_unregistered(study.runs), None, []
        if cause and command == "rois" and settings.within:
            raise InputError(
                f"The subjects are not registered to each other: {cause}. So no one atlas fits "
                "them all. Choose a standard space with --space, or take one subject at a time "
                "with --subjects and its own --atlas."
            )
        if settings.within and (cause or (runs and not share_an_axis(runs))):
            cause = f"are not registered, as {cause}" if cause else "have different grids"
            if command == "rois":
                warnings.append(f"The subjects {cause}. One atlas suits only registered ones.")
            else:
                apart = f"The subjects {cause}, so each has its own map, and the group has none."
                warnings.append(f"{apart} For one, register and resample them to one grid.")
        found = Subjects({"": study}, {})
        if settings.within:
            found = each_subject(study, study_of if apart else None)
        if needs_a_delay(settings):
            delay_s = default_delay(found.splits(settings))
            study, found = at_delay(study, delay_s), found.at_delay(delay_s)
        return cls(
            command, study, decoder, found.studies, found.skipped, apart, warnings + found.warnings
        )

    @property
    def settings(self) -> Settings:
        return self.study.settings

    @property
    def folding(self) -> Settings:
        return cross_validated(self.settings).replace(validation_share=0)

    @cached_property
    def neighbourhoods(self) -> Callable[[Space], Neighbourhoods]:
        """Only the last are kept: a whole brain's take 100 MB, and subjects mostly share them."""
        atlas, radius = self.settings.atlas, self.settings.radius or 0
        return lru_cache(1)(
            lambda space: regions(space, atlas) if atlas else spheres(space, radius)
        )

    @cached_property
    def parts(self) -> list[Part]:
        return [Part(self, study) for study in self.studies.values()]

    def decode(self, folder: Path, index: int = 1, count: int = 1) -> None:
        """Share `index` of `count`: some of the subjects, or some of the only part's blocks."""
        share, many = slice(index - 1, None, count), len(self.parts) > 1
        for number, part in list(enumerate(self.parts, 1))[share if many else slice(None)]:
            label = f"Subject {part.study.subjects[0]}, {number} of {len(self.parts)}"
            log.info(
                "%s: %s.", label if many else "Decoding", counted(len(part.split.folds), "fold")
            )
            part.decode(folder, slice(None) if many else share, label if many else "Decoding")

    def estimate(self) -> timedelta:
        """For the general path, from one neighbourhood of the usual size."""
        part = self.parts[0]
        found, fitter = part.neighbourhoods, part.fitter()
        usual = found.members[[np.argsort(found.sizes)[len(found) // 2]]].indices
        rows = np.concatenate([chunk[:, usual] for chunk in fitter.design.samples.means()]).T[None]
        seconds = []
        for count in (0, 0, min(self.settings.permutations, 4)):  # the first also imports
            fitter, started = part.fitter(count), time.perf_counter()
            fitter(rows)
            seconds.append(time.perf_counter() - started)
        each = seconds[1] + max(seconds[2] - seconds[1], 0) / 5 * self.settings.permutations
        return timedelta(seconds=round(each * len(found) * len(self.parts)))


def _load(path: Path, name: str) -> Array:
    try:
        with np.load(path, allow_pickle=False) as stored:
            return np.asarray(stored[name])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}. Delete it, and --resume.") from None


def _check_options(command: str, settings: Settings, code: OwnCode) -> None:
    own, other = ("atlas", "radius") if command == "rois" else ("radius", "atlas")
    if getattr(settings, own) is None or getattr(settings, other) is not None:
        raise InputError(f"`{command}` needs --{own}, and takes no --{other}.")
    estimator = settings.model == FROM_PYTHON and hasattr(code.model, "get_params")
    if not (settings.model in CLASSICAL or estimator):
        raise InputError(
            f"`{command}` fits many small decoders, and no net. Choose --model from "
            f"{listed(CLASSICAL)}, or give a scikit-learn estimator from Python."
        )
    refused = {
        "--hrf-delay auto": settings.hrf_delay == "auto",
        "--parcellate": settings.parcellate,
        "--refit": settings.refit,
        "[tune]": settings.tune.lists(),
        "--from-model": settings.from_model,
        f"--strategy {settings.strategy}": settings.strategy not in ("single", "spark"),
        "--strategy spark with an estimator": settings.strategy == "spark" and estimator,
    }
    if given := [flag for flag, used in refused.items() if used]:
        raise InputError(f"`{command}` cannot take {listed(given)}, which `train` can. Drop it.")
