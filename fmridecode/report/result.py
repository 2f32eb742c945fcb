"""`ReportedResult`: a result that shows itself on a page, in a terminal and in a notebook."""

from __future__ import annotations

import io
import os
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from fmridecode._runtime.html_output import notebook_html
from fmridecode._runtime.progress import stage
from fmridecode._runtime.text import reading
from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.inference.corrections import CORRECTIONS, Correction
from fmridecode.report import data_methods
from fmridecode.report.methods_section import Methods
from fmridecode.report.wording import cells, study_name
from fmridecode.results.folder import SavedResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fmridecode.report.anatomy import Anatomy
    from fmridecode.report.exhibit import Exhibit


class ReportedResult(SavedResult):
    """Each question's result overrides the parts of the report that it needs.

    By default, it shows scores.tsv, and the sentences under `verdict` and `methods` in the
    metrics. matplotlib is slow to import, so only `exhibits` and `write_report` may do that.
    """

    title: ClassVar[str] = "Results"
    table_title: ClassVar[str] = "Scores"
    template: ClassVar[Path] = Path(__file__).with_name("templates") / "page.html"

    def verdict(self) -> list[str]:
        return list(self.metrics.get("verdict", []))

    def test_details(self) -> list[str]:
        """The sentences that follow the verdict, on how it was tested."""
        return []

    def cautions(self) -> list[str]:
        return list(self.metrics["warnings"])

    def remarks(self) -> list[str]:
        """What only the terminal shows, at the end."""
        return []

    def score_table(self, most: int | None = None) -> tuple[list[str], list[list[str]]]:
        """A header and at most so many rows, as text."""
        return cells(self.table("scores")[:most]) if self.has_table("scores") else ([], [])

    def table_note(self) -> str:
        return ""

    def exhibits(self) -> dict[str, Exhibit]:
        """The figures, by their names in figures/, in the order of the page."""
        return {}

    def methods(self) -> Methods:
        return data_methods.methods_of(self, {"Analysis": self.metrics.get("methods", [])})

    @property
    def correction(self) -> type[Correction]:
        return CORRECTIONS[self.settings.correction]

    @property
    def study_name(self) -> str:
        return study_name(self.settings, self.metrics["simulated"])

    def page_values(self, exhibits: dict[str, Exhibit]) -> dict[str, Any]:
        """What its `template` needs besides the result and its exhibits."""
        return {}

    @cached_property
    def anatomy(self) -> Anatomy | None:
        from fmridecode.report.anatomy import anatomy_of

        return anatomy_of(self)

    def on_anatomy(self, path: str | os.PathLike[str] | None) -> Self:
        """Choose another image for the maps of `plot` and `write_report` to be drawn on.

        Args:
            path: A 3D image in the maps' space, such as a T1. With `None`, nothing changes.

        Returns:
            The same result. Its config.toml stays as it is.

        Raises:
            InputError: The image cannot be read, or does not lie where the maps do.
        """
        from fmridecode.report.anatomy import given_anatomy

        if path is None:
            return self
        result = replace(self)
        vars(result)["anatomy"] = given_anatomy(Path(path).expanduser(), self.space)
        return result

    @stage("Writing the report")
    @reading()
    def write_report(self) -> Path:
        from fmridecode.report.page import write_page

        exhibits = self.exhibits()
        values = {"result": self, **self.page_values(exhibits)}
        return write_page(
            self.folder,
            self.template,
            self.metrics,
            self.study_name,
            exhibits,
            self.methods(),
            values,
        )

    @property
    def figures(self) -> list[str]:
        """The names that `plot` takes, in the order of the report."""
        return list(self.exhibits())

    def plot(self, name: str | None = None) -> Figure:
        """Draw one of the report's figures anew, even if no report was written.

        Args:
            name: One of `figures`. By default, the first.

        Returns:
            A matplotlib figure, to show in a notebook, change or save.

        Raises:
            InputError: The result has no such figure.
        """
        exhibits = self.exhibits()
        name = next(iter(exhibits), "") if name is None else name
        if name not in exhibits:
            raise InputError(
                f"{self.folder} has no figure '{name}'.{did_you_mean(str(name), exhibits)} "
                f"It has: {listed(exhibits)}."
            )
        figure = exhibits[name].figure(self.metrics["simulated"])
        # A notebook has no formatter for figures until pyplot is used, which we never import.
        figure._repr_png_ = partial(_png, figure)  # type: ignore[attr-defined]
        return figure

    def _repr_html_(self) -> str:
        title = self.folder.name + (" (simulated)" if self.metrics["simulated"] else "")
        sentences = self.verdict() + self.test_details()
        return notebook_html(title, [self.score_table()], sentences, self.cautions())


def _png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()
