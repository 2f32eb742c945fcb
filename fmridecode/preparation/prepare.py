"""`prepare`: clean the runs into the cache, ahead of training."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fmridecode.config.loading import validated
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.study.opening import study_of, with_warnings
from fmridecode.study.remote import serve_study
from fmridecode.study.study import Study


def open_for_feeding(settings: Settings) -> Study:
    """Open a study and report its warnings. Only `from_model` needs the slower imports."""
    if settings.from_model is None:
        study = study_of(settings)
    else:
        from fmridecode.analyses.decoding.transfer import open_for_training

        study = open_for_training(settings)
    return with_warnings(study)


def serve(settings: Settings, address: str, on_ready: Callable[[Study, str], None]) -> None:
    """A server fixes the windows for its clients, so it checks a delay that nobody stated."""
    from fmridecode.analyses.evidence.delay_check import at_default_delay

    study = open_for_feeding(settings)
    try:
        study.make_split(study.settings)
    except InputError:  # a study that cannot be split can still be evaluated
        # The default then counts as stated.
        study = study.under(study.settings.replace(hrf_delay=study.settings.hrf_delay))
    else:
        study, _ = at_default_delay(study, lambda cut: cut.make_split(cut.settings))
    serve_study(study, address, partial(on_ready, study))


def prepare(settings: Settings, session: Any = None) -> Study:
    """Returns the runs that were prepared, which with `shard` are a share of them."""
    study = open_for_feeding(settings)
    study = study.only([run.name for run in settings.own_share(study.runs)])
    if session is not None or settings.strategy == "spark":
        from fmridecode.runner import spark

        with spark.session(settings, session) as session:
            spark.prepare(session, [study], partial(_reopened, spark.shipped(settings)))
    study.prepare()
    return study


def _reopened(settings: dict[str, Any]) -> list[Study]:
    return [open_for_feeding(validated(settings))]
