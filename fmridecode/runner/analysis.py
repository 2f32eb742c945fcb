"""`Analysis`: the contract between a question and the runner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from fmridecode._runtime.files import write_json, write_text
from fmridecode.config.commands import RUNNING, STUDY, Choice
from fmridecode.config.loading import to_toml
from fmridecode.config.models import CLASSICAL
from fmridecode.config.settings import NetSettings, Settings
from fmridecode.decoders.neural.decoder import Steering
from fmridecode.errors import condensed
from fmridecode.report.result import ReportedResult
from fmridecode.results.anatomy import record_underlay
from fmridecode.results.folder import CONFIG, METRICS
from fmridecode.results.records import FORMAT_VERSION, DataRecord, data_record
from fmridecode.results.tables import save_table
from fmridecode.runner.tasks import Records, Task
from fmridecode.study.opening import study_of
from fmridecode.study.study import Loader, Study


@dataclass(frozen=True)
class OwnCode:
    """What a Python caller can give and a settings file cannot."""

    model: Any = None
    loader: Loader | None = None
    steering: Steering = field(default_factory=Steering)

    def is_net(self, settings: NetSettings) -> bool:
        """Whether the decoder is a net, and not a classical one or a scikit-learn estimator."""
        return settings.model not in CLASSICAL and not hasattr(self.model, "get_params")


@dataclass(frozen=True)
class Answer:
    """A question's own entries of metrics.json, and its tables by their names."""

    metrics: dict[str, Any]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    # Only if it has more to say of the data than `data_record` does.
    record: DataRecord | None = None


class Analysis(ABC):
    """One question about a study. It lists its tasks, runs one, and gathers their records.

    Constructing it plans the job, and refuses what cannot be done. Every process of a job plans
    it anew, so the tasks must follow from the study and its settings alone.
    """

    command: ClassVar[str]
    # The settings that it takes. Any other gets a warning.
    options: ClassVar[Choice] = (STUDY, RUNNING)
    result_class: ClassVar[type[ReportedResult]] = ReportedResult
    # How the names start of the files that its tasks write beside their records.
    task_files: ClassVar[tuple[str, ...]] = ()
    # The module that trains the tasks in a cluster's processes, if they can be trained there.
    worker: str | None = None

    def __init__(self, study: Study, code: OwnCode) -> None:
        self.study, self.code = study, code
        # What the tasks read, by their subject, which is `None` for the whole study.
        self.studies: Mapping[Any, Study] = {None: study}
        self.warnings: list[str] = []

    @abstractmethod
    def tasks(self) -> list[Task]:
        """In an order in which they can be run."""

    @abstractmethod
    def run(self, task: Task, records: Records) -> Any:
        """Do one task, and return a pydantic model. Its fields may be NumPy arrays."""

    @abstractmethod
    def gather(self, records: Records, folder: Path) -> Answer:
        """Turn all the records into the answer, and write any other files into the folder."""

    @classmethod
    def open_study(cls, settings: Settings) -> Study:
        return study_of(settings)

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        """Fill in the question's own defaults, for what the user did not state."""
        return settings

    @classmethod
    def folder_suffix(cls, settings: Settings) -> str:
        """What follows the study's name in the default --out."""
        return cls.command

    @classmethod
    def plan(cls, study: Study, code: OwnCode) -> Analysis:
        """A question may choose among several analyses here."""
        return cls(study, code)

    @property
    def settings(self) -> Settings:
        return self.study.settings

    @property
    def resolved(self) -> Settings:
        """The settings with what planning chose, which config.toml records."""
        return self.settings

    @property
    def read_warnings(self) -> list[str]:
        """What only reading the voxels has shown, such as gaps in coverage."""
        sources = dict.fromkeys(study.voxel_source for study in self.studies.values())
        return [warning for source in sources for warning in source.warnings]

    def other_inputs(self) -> dict[str, Any]:
        """What the records depend on besides the studies and the code, by its name in prose."""
        return {}

    def introduce(self) -> None:  # noqa: B027
        """Tell the user what is about to be done."""

    def check_anatomy(self) -> None:
        """Before the work, so that a wrong `--anatomy` does not show only in the report."""
        if (path := self.settings.anatomy) is None:
            return
        from fmridecode.report.anatomy import given_anatomy

        given_anatomy(path, next(iter(self.studies.values())).space)

    def write_result(self, records: Records, folder: Path, warnings: Sequence[str] = ()) -> None:
        """Gather the records into a whole result, with its report."""
        study, kind = self.study, self.result_class
        write_text(folder / CONFIG, to_toml(self.resolved))
        answer = self.gather(records, folder)
        for name, table in answer.tables.items():
            save_table(folder / f"{name}.tsv", table)
        record = answer.record or data_record(
            list(self.studies.values()), study.plan.dropped, study.space
        )
        record.underlay = record_underlay(study, folder)
        write_json(folder / kind.record_file, record.model_dump(mode="json"))
        common = {
            "format_version": FORMAT_VERSION,
            "simulated": study.simulated,
            "classes": [] if self.settings.target else study.classes,
            "target": self.settings.target,
            "metric": study.target.metric,
            "chance": study.target.chance,
        }
        if self.command != kind.metrics_class.model_fields["command"].default:
            common["command"] = self.command
        warnings = [*answer.metrics.get("warnings", study.warnings + self.warnings), *warnings]
        warnings += condensed(said for said in self.read_warnings if said not in warnings)
        write_json(folder / METRICS, common | answer.metrics | {"warnings": warnings})
        result = kind.read(folder)  # which validates what was written
        if self.settings.report:
            result.write_report()
