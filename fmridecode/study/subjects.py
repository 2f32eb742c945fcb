"""`--within subject`: a study and a split for each subject who can have them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.inference.folds import Split
from fmridecode.study.study import Study
from fmridecode.study.variants import at_delay


@dataclass(frozen=True)
class Subjects:
    """`skipped` gives the reason for each subject who has no study."""

    studies: dict[str, Study]
    skipped: dict[str, str]

    @property
    def warnings(self) -> list[str]:
        count = f"{len(self.skipped)} of {len(self.skipped) + len(self.studies)}"
        return [f"Skipped ({count}): subject {name}. {why}" for name, why in self.skipped.items()]

    def splits(self, settings: Settings) -> list[tuple[Study, Split]]:
        folding = cross_validated(settings).replace(validation_share=0)
        return [(study, study.make_split(folding)) for study in self.studies.values()]

    def at_delay(self, delay_s: float) -> Subjects:
        studies = {name: at_delay(study, delay_s) for name, study in self.studies.items()}
        return Subjects(studies, self.skipped)


def cross_validated(settings: Settings) -> Settings:
    """One subject's settings, or any others under which every sample is to be tested."""
    if settings.within and settings.split in ("subject", "group"):
        raise InputError(
            f"--within subject splits each subject's own runs, so --split {settings.split} cannot "
            "apply. Drop one of them."
        )
    split = "run" if settings.within and settings.split == "auto" else settings.split
    folds = settings.folds or (None if split == "time" else "all")
    return settings.replace(split=split, folds=folds, within=None)


def each_subject(whole: Study, opener: Callable[[Settings], Study] | None = None) -> Subjects:
    """With an `opener`, each subject is opened anew, and so gets its own mask and grid."""
    if opener and whole.settings.servers:
        raise InputError(
            "--within subject opens each subject alone, which --from cannot. Give --data, which "
            "may be an exported store."
        )
    settings, studies, skipped = cross_validated(whole.restated()), {}, {}
    for name in whole.subjects:
        try:
            study = opener(settings.replace(subjects=[name])) if opener else whole
            study = study.only([run.name for run in study.runs if run.subject == name])
            absent = set(whole.classes) - {window.condition for window in study.windows}
            if absent and settings.target is None:
                raise InputError(f"It has no {listed(sorted(absent))}, so its chance would differ.")
            study.make_split(settings.replace(validation_share=0))
        except InputError as error:
            skipped[name] = str(error)
        else:
            studies[name] = study
    if not studies:
        name, reason = next(iter(skipped.items()))
        raise InputError(f"No subject can be decoded alone. For subject {name}: {reason}")
    return Subjects(studies, skipped)
