"""Resolving a job's settings, once. The first of these that states a setting decides it.

The call, its settings file, an open study, the resumed job, the question and the data's layout.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fmridecode.config.applicability import unused_options
from fmridecode.config.commands import names_taken
from fmridecode.config.loading import load_settings, require_same, validated
from fmridecode.config.models import FROM_PYTHON, ModelFile
from fmridecode.config.relocation import relocated
from fmridecode.config.settings import PATHS, Settings
from fmridecode.decoders.neural.decoder import Steering
from fmridecode.errors import InputError
from fmridecode.results.records import JobRecord
from fmridecode.runner.analysis import Analysis, OwnCode
from fmridecode.study.opening import Data, with_options, with_source
from fmridecode.study.study import Study

_MAY_BE_CODE = ("model", "loss", "optimizer", "callbacks")


def stated_in_call(data: Data, options: dict[str, Any]) -> tuple[Settings, OwnCode]:
    options = dict(options)
    if not isinstance(callbacks := options.get("callbacks"), str | list | tuple | None):
        options["callbacks"] = [callbacks]
    own = {name: options[name] for name in _MAY_BE_CODE if _is_code(options.get(name))}
    options |= dict.fromkeys(own, FROM_PYTHON)
    code = OwnCode(own.pop("model", None), options.pop("loader", None), Steering(**own))
    if isinstance(data, Study):
        settings = with_options(data, load_settings(**options))
    else:
        settings = load_settings(**with_source(data, options))
    has_both = settings.fold and settings.shard
    if settings.is_part_of_an_array and (has_both or settings.out is None):
        raise InputError("Give one of --fold and --shard, with the --out that all the jobs share.")
    return settings, code


def _is_code(value: Any) -> bool:
    """Whether it is an object, or a list with one, rather than names."""
    if isinstance(value, list | tuple):
        return any(map(_is_code, value))
    return not isinstance(value, str | None)


def as_begun(ours: Settings, job: JobRecord, out: Path) -> Settings:
    """What the job was begun with, so that it is planned as it was. We may only repeat that.

    Files may have moved, since the fingerprint tells whether they are the same.
    """
    begun, given = validated(relocated(job.stated, out, job.ways)), ours.given()
    before = begun.outcome()
    fixed = before.keys() - PATHS
    require_same(
        {name: value for name, value in given.items() if value != before.get(name)},
        job.settings,
        fixed,
        f"Cannot resume {out} with changed settings",
        "Restore them, or start again in another --out.",
    )
    if ModelFile.parse(begun.model) and "model" not in given:
        raise InputError(f"To let its code run, repeat --model {begun.model}.")
    return begun.replace(**{name: given[name] for name in given.keys() - fixed})


def planned(
    question: type[Analysis], stated: Settings, code: OwnCode, study: Study | None = None
) -> tuple[Analysis, list[str]]:
    """The analysis, and a warning for each option that has no effect on it."""
    settings = question.with_defaults(stated)
    study = study.under(with_options(study, settings)) if study else question.open_study(settings)
    is_net = code.is_net(study.settings)
    unused = unused_options(study.settings, question.command, names_taken(question.options), is_net)
    return question.plan(study, code), unused
