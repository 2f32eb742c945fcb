"""`RsaResult`: the tables, maps and verdict of a representational similarity analysis."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.analyses.rsa.distances import DISTANCES
from fmridecode.analyses.rsa.measurements import pairs_of
from fmridecode.analyses.rsa.records import RsaMetrics
from fmridecode.analyses.rsa.similarities import SIMILARITIES
from fmridecode.errors import InputError, listed
from fmridecode.inference.corrections import ALPHA
from fmridecode.records import WHOLE_MASK
from fmridecode.report.methods_section import Methods
from fmridecode.report.result import ReportedResult
from fmridecode.report.wording import cells, joined, number, span
from fmridecode.spaces.base import Space

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit

_MOST_NAMED = 3
# With fewer, a two-sided sign-flip test cannot reach 0.05.
_FEWEST_TO_COMPARE = 6


class RsaResult(ReportedResult):
    """What `rsa` returns. A table that this analysis does not have raises `InputError`.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json: the subjects, the models, the tests and the warnings.
        record: Its data.json: the runs, the counts of samples, the space and the software.
    """

    metrics_class = RsaMetrics
    title = "Representational similarity"
    table_title = "Scores"

    @property
    def rdms(self) -> pd.DataFrame:
        """A row per `region`, `subject` and pair `a`, `b`; of a searchlight, at its peaks."""
        return self._own_table("rdms", ["region", "subject", "a", "b", "distance"])

    @property
    def scores(self) -> pd.DataFrame:
        """A row per region, subject and model; without models, each RDM's mean `distance`."""
        return self._own_table("scores", ["region", "subject", self.metrics["tested"]])

    @property
    def group(self) -> pd.DataFrame:
        """A row per region and model, with its interval, its p and the noise ceiling."""
        return self._own_table("group", ["region", self.metrics["tested"], self.correction.column])

    @property
    def comparisons(self) -> pd.DataFrame:
        """A row per region and pair of models, with the `difference` of `a` less `b` and its p."""
        return self._own_table("comparisons", ["region", "a", "b", "difference"])

    @property
    def clusters(self) -> pd.DataFrame:
        """A row per significant cluster of each of a searchlight's maps."""
        return self._own_table("clusters", ["map", "cluster"])

    @property
    def maps(self) -> dict[str, Path]:
        """The files of a searchlight's maps, by names such as `group_<model>`."""
        return {name: self.folder / "maps" / file for name, file in self.metrics["maps"].items()}

    def sphere_rdms(self, subject: str) -> pd.DataFrame:
        """Load the RDM of each of a subject's searchlights.

        Args:
            subject: The subject's name.

        Returns:
            A row for each centre, in the order of `Study.arrays`, and a column for each pair.

        Raises:
            InputError: The result has none for this subject, as when they were too many to keep.
        """
        files, conditions = self.metrics["rdm_files"], np.array(self.metrics["classes"], object)
        if subject not in files:
            raise InputError(
                f"{self.folder} has no RDMs of searchlights for subject {subject}. It has those "
                f"of: {listed(files, 10)}. With many conditions, they are kept only in a smaller "
                "--mask."
            )
        pairs = [conditions[side] for side in pairs_of(len(conditions))]
        path = self.folder / "rdms" / Path(files[subject]).name
        try:
            values = np.load(path, allow_pickle=False)
            return pd.DataFrame(values, columns=pd.MultiIndex.from_arrays(pairs, names=["a", "b"]))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged ({error}). Copy it again.") from None

    @property
    def noun(self) -> str:
        return "searchlight" if self.settings.radius else "region"

    @property
    def score_label(self) -> str:
        if self.metrics["models"]:
            return SIMILARITIES[self.settings.similarity].label
        return f"mean {DISTANCES[self.settings.distance].label}"

    @property
    def has_group(self) -> bool:
        """Subjects with searchlights in spaces of their own have none."""
        return self.has_table("mean_rdms")

    @property
    def summary(self) -> pd.DataFrame:
        """The rows of group.tsv, or of a searchlight's peaks, from the highest score."""
        table = self.table("peaks") if self.settings.radius else self.group
        return table.sort_values(self.metrics["tested"], ascending=False, kind="stable")

    @property
    def feature_spaces(self) -> list[Space]:
        return [self.space.dense if self.settings.regions_atlas else self.space]

    def verdict(self) -> list[str]:
        metrics, count = self.metrics, self.metrics["n_neighbourhoods"]
        whom = number(len(metrics["subjects"]), "subject")
        where = f"{'each of ' if count > 1 else ''}{number(count, self.noun)}"
        sentences = [
            f"In {'each of ' if len(metrics['subjects']) > 1 else ''}{whom}"
            f"{' (simulated)' if metrics['simulated'] else ''}, the "
            f"{DISTANCES[self.settings.distance].label} between each two of "
            f"{number(len(metrics['classes']), 'condition')} was computed in "
            f"{where if self.settings.atlas or self.settings.radius else 'the whole mask'}."
        ]
        if self.has_group and not self.settings.radius:
            sentences.append(self._best())
        return [*sentences, *self._tested(), *self._compared()]

    def test_details(self) -> list[str]:
        if not (test := self.metrics["test"]):
            return []
        what = "each subject's conditions" if test["kind"] == "permutations" else "the subjects"
        over = f"all {self.noun}s{' and models' if self.metrics['models'] else ''}"
        sentences = [
            f"The test: {test['n']:,} {test['kind']} of {what}, corrected over {over} by "
            f"{self.correction.summary}.",
            self.correction.claim,
            "It holds for these conditions, and not for new ones.",
        ]
        return list(filter(None, sentences))

    def score_table(self, most: int | None = None) -> tuple[list[str], list[list[str]]]:
        if not self.has_group:
            return [], []
        if self.settings.radius and len(self.clusters):
            return cells(self.clusters[:most])
        table = self.summary[:most]
        return cells(table.drop(columns=["low", "high", "p"] if self.settings.radius else []))

    def table_note(self) -> str:
        if not self.has_group:
            return ""
        if self.settings.radius and len(self.clusters):
            return "Adjacent centres that pass the corrected threshold, with their peak's value."
        if self.settings.radius:
            return "Each map's highest centre. It was chosen for that, and even noise has one."
        return "The confidence intervals and p are uncorrected." if self.metrics["test"] else ""

    def exhibits(self) -> dict[str, Exhibit]:
        from fmridecode.analyses.rsa.exhibits import exhibits_of

        return exhibits_of(self)

    def methods(self) -> Methods:
        from fmridecode.analyses.rsa.methods import rsa_methods

        return rsa_methods(self)

    def __repr__(self) -> str:
        kind = "simulated " if self.metrics["simulated"] else ""
        return f"RsaResult({str(self.folder)!r}: {kind}{self.settings.distance})"

    def _best(self) -> str:
        table, measure = self.summary, self.metrics["tested"]
        best = table.iloc[0]
        text = (
            f"The {'highest ' if len(table) > 1 else ''}{self.score_label} is {best[measure]:.3g}"
        )
        if np.isfinite(best["low"]):
            text += f" (95% CI {best['low']:.3g} to {best['high']:.3g})"
        text += f", with the model {best['model']}" if "model" in best else ""
        text += f", in {best['region']}" if self.settings.atlas else ""
        if np.isfinite(best["ceiling_low"]) and "model" in best:
            text += f"; the noise ceiling is {span(best[['ceiling_low', 'ceiling_high']].tolist())}"
        return f"{text}."

    def _tested(self) -> Iterator[str]:
        metrics, column = self.metrics, self.correction.column
        if not (test := metrics["test"]):
            can_permute = metrics["models"] and self.has_group
            advice = " For one, add --permutations 1000." if can_permute else ""
            yield f"No significance test was run, so a high score may be chance.{advice}"
            return
        level, count = f"At a {self.correction.rate} of {ALPHA:g}", metrics["n_neighbourhoods"]
        if not metrics["models"]:
            where = f" in {test['n_significant']:,} of {count:,} {self.noun}s" if count > 1 else ""
            verb = "differ" if where or test["n_significant"] else "do not differ significantly"
            yield f"{level}, the conditions {verb}{where}."
        elif self.settings.radius:
            fitting = [name for name in metrics["models"] if name in set(self.clusters["map"])]
            yield (
                f"{level}, the fit is above chance for {joined(fitting)} in some searchlights."
                if fitting
                else f"{level}, no model fits better than chance in any searchlight."
            )
        else:
            passed = self.group[self.group[column] <= ALPHA].groupby("model", sort=False).size()
            each = [
                f"{name}{f' in {n:,} of {count:,} regions' if count > 1 else ''}"
                for name, n in passed.items()
            ]
            yield (
                f"{level}, the fit is above chance for {joined(each)}."
                if each
                else f"{level}, no model fits better than chance."
            )

    def _compared(self) -> Iterator[str]:
        test, is_asked = self.metrics["comparison"], len(self.metrics["models"]) > 1
        if is_asked and self.metrics["n_families"] < _FEWEST_TO_COMPARE:
            yield "To show that one model fits better than another takes six unrelated subjects."
            return
        if not test:
            return
        if not test["n_significant"]:
            yield "No two models differ significantly in their fit."
        elif self.settings.radius:
            yield "The models differ in their fit in the clusters of the maps of differences."
        else:
            table, column = self.comparisons, self.correction.column
            table = table[table[column] <= ALPHA].sort_values("difference", key=abs)[::-1]
            for row in table[:_MOST_NAMED].to_dict("records"):
                better, worse = (
                    (row["a"], row["b"]) if row["difference"] > 0 else (row["b"], row["a"])
                )
                where = "" if row["region"] == WHOLE_MASK else f" in {row['region']}"
                yield (
                    f"The model {better} fits better than {worse}{where}, by "
                    f"{abs(row['difference']):.3f} (corrected p = {row[column]:.3g})."
                )
            if len(table) > _MOST_NAMED:
                yield f"comparisons.tsv has all {len(table):,} significant differences."

    def _own_table(self, name: str, columns: list[str]) -> pd.DataFrame:
        if not self.has_table(name):
            raise InputError(
                f"{self.folder} has no {name}.tsv. A searchlight has `maps` and `clusters`, "
                "regions have `scores` and `group`, and `comparisons` takes two models."
            )
        return self.table(name, columns)
