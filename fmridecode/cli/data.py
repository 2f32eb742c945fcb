"""The commands that look at, make, clean or hand out data."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fmridecode.cli import options as opt
from fmridecode.cli.printing import say, study_summary
from fmridecode.config.commands import OUT, SPARK, STUDY
from fmridecode.config.settings import FeedSettings, Settings, SplitSettings
from fmridecode.config.simulation import SimulationSettings
from fmridecode.errors import InputError, counted

if TYPE_CHECKING:
    from fmridecode.study.study import Study

Destination = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="Where to write; the same as --out.")
]


def _settings(options: dict[str, Any]) -> Settings:
    from fmridecode.config.loading import load_settings

    return load_settings(**opt.given(options))


def _runs(study: Study) -> str:
    return counted(len(study.runs), "simulated run" if study.simulated else "run")


def _destination(folder: Path | None, out: str | None) -> Path:
    if (folder is None) == (out is None):
        raise InputError("Name the folder to write, once: as DIR or with --out DIR.")
    return Path(folder or str(out)).absolute()


@opt.taking(STUDY, "within", FeedSettings)
def inspect(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    windows: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a TSV of all windows.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw events, windows and motion.")
    ] = None,
    **options: Any,
) -> None:
    """Show what was found and how it will be cut, from headers and text files.

    \b
    Example: fmridecode inspect --data bids --task objects --plot runs.png
    """
    from fmridecode.preparation import inspect
    from fmridecode.preparation.prepare import open_for_feeding

    study = open_for_feeding(_settings(options))
    if windows is not None:
        inspect.write_windows(study, windows)
    if plot is not None:
        inspect.write_plot(study, plot)
    description = inspect.describe(study)
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        study_summary(description)


@opt.taking(SimulationSettings, OUT)
def simulate(folder: Destination = None, **options: Any) -> None:
    """Write a simulated study, with its true maps.

    \b
    Example: fmridecode simulate --out simulated --subjects 6 --resolution 6
    """
    from fmridecode.preparation.simulate import simulate

    folder = simulate(_destination(folder, options.pop("out")), **opt.given(options))
    say(
        "Wrote a simulated study. Inspect it with: fmridecode inspect --data "
        f"{shlex.quote(str(folder))}"
    )


@opt.taking(STUDY, SPARK, "from_model", "shard")
def prepare(**options: Any) -> None:
    """Clean the runs into the cache, ahead of training.

    \b
    Example: fmridecode prepare --data hcp --task motor --resolution 4
    """
    from fmridecode.preparation.prepare import prepare
    from fmridecode.storage.cache import Cache

    study = prepare(_settings(options))
    say(f"{_runs(study)} ready in {Cache.of(study.settings).root}")
    say(f"Each has {study.space}.")


@opt.taking(STUDY, "from_model", OUT)
def export(
    folder: Destination = None,
    shard_mb: Annotated[
        float, typer.Option(min=0.001, metavar="MB", help="About how large each shard is.")
    ] = 4096,
    **options: Any,
) -> None:
    """Write the cleaned study as an LMDB store, which --data then takes.

    With --samples lss, lsa or runwise, write the betas as images with a table of maps instead.

    \b
    Example: fmridecode export --data hcp --task motor --out motor-store
    """
    from fmridecode.preparation.prepare import open_for_feeding
    from fmridecode.samples.betas import BETA_RULES
    from fmridecode.study.export import export
    from fmridecode.study.export_betas import export_betas

    folder = _destination(folder, options["out"])
    study = open_for_feeding(_settings(options))
    if study.settings.samples in BETA_RULES:
        table = export_betas(study, folder, study.settings.overwrite)
        say(f"Wrote {counted(len(study), 'beta')} of {_runs(study)}.")
        say(f"Train on them with: fmridecode train --data {shlex.quote(str(table))}")
        return
    count = export(study, folder, int(shard_mb * 1e6), study.settings.overwrite)
    say(f"Wrote {_runs(study)} in {counted(count, 'shard')}.")
    say(f"Train on them with: fmridecode train --data {shlex.quote(str(folder))}")


@opt.taking(STUDY, SplitSettings, "keys", "from_model")
def serve(
    bind: Annotated[
        str, typer.Option(metavar="tcp://HOST:PORT", help="Where to listen.")
    ] = "tcp://127.0.0.1:5555",
    port: Annotated[
        int | None, typer.Option(metavar="N", help="Change only the port; 0 takes a free one.")
    ] = None,
    **options: Any,
) -> None:
    """Clean the study, then serve it to 'train --from' until Ctrl-C.

    \b
    Example: fmridecode serve --data hcp --task motor --bind tcp://0.0.0.0:5555 --keys keys
    """
    from fmridecode.preparation.prepare import serve

    address = bind if port is None else f"{bind.rpartition(':')[0]}:{port}"
    serve(_settings(options), address, lambda study, at: say(f"Serving {study!r} at {at}"))


@opt.taking(STUDY, FeedSettings, "cnn", "batch_size", "seed")
def speed(
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to measure.")] = 5.0,
    show: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw a batch with its labels.")
    ] = None,
    **options: Any,
) -> None:
    """Measure how fast a local or remote flow delivers batches.

    \b
    Example: fmridecode speed --from tcp://127.0.0.1:5555 --show batch.png
    """
    from fmridecode.preparation.prepare import open_for_feeding
    from fmridecode.preparation.speed import measure

    study = open_for_feeding(_settings(options))
    samples, megabytes = measure(study, seconds, show)
    say(
        f"{samples:,.0f} {'simulated ' if study.simulated else ''}samples/s, "
        f"{megabytes:,.1f} MB/s as float32 batches"
    )


def keys(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder for the two key files.")],
) -> None:
    """Make the CURVE keys that a feed between machines needs.

    \b
    Example: fmridecode keys keys
    """
    from fmridecode.storage.keys import make_keys

    make_keys(folder)
    say(
        f"Servers need {folder / 'server.key'} and trainers {folder / 'client.key'}. Keep both "
        "secret."
    )
    say(f"Give each end: --keys {shlex.quote(str(folder))}")


@opt.taking("cache", "cache_limit_gb")
def cache(
    action: Annotated[str, typer.Argument(metavar="[show|clear]", help="Default: show.")] = "show",
    **options: Any,
) -> None:
    """Show or clear the cache of cleaned runs.

    \b
    Example: fmridecode cache clear
    """
    from fmridecode.storage.cache import Cache

    if action not in ("show", "clear"):
        raise InputError(f"The cache can 'show' or 'clear', not '{action}'.")
    cache = Cache.of(_settings(options))
    if action == "clear":
        cache.clear()
    sizes = [size for _, size in cache.entries()]
    say(f"Cache: {cache.root}")
    say(
        f"{len(sizes)} cleaned runs take {sum(sizes) / 1e9:.3g} GB of at most "
        f"{cache.limit_bytes / 1e9:g} GB."
    )
    say(
        "Simulated studies, and images that were given in memory, take "
        f"{cache.other_bytes() / 1e9:.3g} GB."
    )
    if action == "clear" and cache.other_bytes():
        say("Those files were kept, since nothing shows that they are as fmridecode wrote them.")
