"""`group`: from each subject's score to a claim about groups, behaviour, regions or analyses."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fmridecode.config.commands import CONFIG, OUT, listing
from fmridecode.config.panels import DATA, EVIDENCE, Option
from fmridecode.config.settings import OPTIONS as SETTINGS, CorrectionSettings

if TYPE_CHECKING:
    from fmridecode.analyses.group.result import GroupResult
    from fmridecode.report.result import ReportedResult
    from fmridecode.study.opening import PathLike

USUAL_PERMUTATIONS = 1000
OPTIONS = (
    Option("between", "COLUMN", "Compare the two groups of subjects that this column has."),
    Option("correlate", "COLUMN", "Correlate the scores with this column of the subjects."),
    Option("regions", "A,B", "Take each subject's score in region A less that in B."),
    Option(
        "covariates",
        "A,B",
        "Allow for these columns of the subjects, with --between or --correlate.",
    ),
    Option("metric", "NAME", "Which of the subjects' scores to take.", "the one that was tested"),
    CONFIG,
    replace(SETTINGS["participants"], help="A table of the subjects, with further columns."),
    ("groups", "subjects", "exclude_subjects"),
    Option(
        "where",
        "COLUMN=A,B",
        "Keep only the subjects with these values.",
        panel=DATA.title,
        repeats=True,
    ),
    CorrectionSettings,
    Option(
        "permutations",
        "N",
        "How many permutations, and how many sign flips, give the corrected p.",
        str(USUAL_PERMUTATIONS),
        EVIDENCE.title,
    ),
    replace(SETTINGS["permute_within"], help="Compare only within each value of this column."),
    Option("seed", "N", "The seed of the permutations.", "0", EVIDENCE.title),
    Option(
        "atlas", "ATLAS", "Name a map's clusters by these regions.", "the result's", EVIDENCE.title
    ),
    ("anatomy", OUT, "report"),
)


@listing(OPTIONS)
def group(
    result: PathLike | ReportedResult,
    other: PathLike | ReportedResult | None = None,
    *,
    quiet: bool = False,
    **options: Any,
) -> GroupResult:
    """Test the subjects' scores: between two groups, against behaviour, or in pairs.

    The tests are Welch's, Pearson's and the paired t-test, with cluster-robust standard errors
    where subjects are related. Each region, lag or searchlight is tested, and corrected for.

    Args:
        result: Any result with a score for each subject, or its folder.
        other: Another analysis of the same people. Each one's score in it is subtracted.
        quiet: Print warnings only, and no progress.
        **options: The settings below. `between` and `correlate` also take paired differences.

    Returns:
        The result, with the table `group`; or, of searchlights, with `maps` and `clusters`. It is
        also saved in the folder `out`.

    Raises:
        InputError: A result has no such scores, a column is missing or unsuitable, the design
            allows no test, or `out` already holds a result.

    Example:
        >>> regions = fd.rois("study", atlas="atlas.nii.gz", within="subject", out="to-compare")
        >>> fd.group(regions, regions=list(regions.group["region"][:2])).group
    """
    from fmridecode.analyses.group.analysis import answer_group

    return answer_group([result] if other is None else [result, other], quiet, options)
