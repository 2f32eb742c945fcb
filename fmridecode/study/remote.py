"""Serving a cleaned study, and opening one that servers offer."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from contextlib import closing

import numpy as np

from fmridecode._runtime import resources
from fmridecode.config.settings import Settings, names_of
from fmridecode.errors import InputError, listed
from fmridecode.samples.plan import make_plan, rule_of
from fmridecode.storage.client import Client, LostError, Servers
from fmridecode.storage.description import Description
from fmridecode.storage.keys import check_address, keys_for
from fmridecode.storage.server import Offer, serve
from fmridecode.study.descriptions import SERVED, Described, adopted, describe
from fmridecode.study.study import Study


def serve_study(study: Study, address: str, on_ready: Callable[[str], None]) -> None:
    settings = study.settings
    check_address(address, settings.keys)
    keys = keys_for(settings.keys, "server")
    description = describe(study, study.voxel_source.runs, *SERVED)
    text = description.model_dump_json().encode()
    n_volumes = np.array([run.n_volumes for run in description.runs])
    with closing(study.voxel_source.connect()) as voxels:
        offer = Offer(voxels, _token(study, description), n_volumes, study.space.n_columns, text)
        threads = settings.threads or resources.default_threads()
        serve(offer, address, threads, on_ready, keys)


def open_remote(settings: Settings) -> Study:
    servers = settings.servers
    for address in servers:
        check_address(address, settings.keys)
    keys = keys_for(settings.keys, "client")
    answers = {}
    with closing(Client(keys)) as client:
        for address in servers:
            try:
                answers[address] = client.ask(address, {"ask": "description"})
            except LostError as error:
                raise InputError(
                    f"Cannot use the server at {address}: {error}. "
                    "Check that `fmridecode serve` is ready there."
                ) from None
    first, (header, text) = next(iter(answers.items()))
    token = str(header.get("token"))
    if others := [address for address, (head, _) in answers.items() if head.get("token") != token]:
        raise InputError(
            f"{listed(others)} serves another study or split than {first}. "
            "Start all servers with the same data and options."
        )
    description = Description.parse(text.tobytes(), f"The answer of the server at {first}")
    settings = adopted(settings, description, f"the server at {first}", names_of(*SERVED))
    runs, findings = [stored.run for stored in description.runs], description.findings()
    remote = Described(
        description, runs, settings, findings, [keys.path], lambda _: Servers(servers, token, keys)
    )
    study = Study(remote, make_plan(runs, rule_of(settings), findings))
    if _token(study, description) != token:
        raise InputError(
            f"The server at {first} cuts or splits the study differently from this release. "
            "Run one release at both ends."
        )
    return study


def _token(study: Study, description: Description) -> str:
    """A digest of all that both ends must agree on, as each works it out."""
    try:
        folds: object = [
            f.runs(study.samples.table) for f in study.make_split(study.settings).folds
        ]
    except InputError:  # a study that cannot be split can still be evaluated
        folds = None
    content = description.model_dump(mode="json", include={"settings", "runs", "space"})
    windows = [(w.run, w.condition, w.first_volume, w.n_volumes) for w in study.windows]
    return hashlib.sha256(
        json.dumps([content, windows, folds], sort_keys=True).encode()
    ).hexdigest()
