"""The options that commands share. Each is a setting of the same name, and defaults there."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import typer

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """`value` names the option's value in the help; a switch has none."""

    name: str
    value: str | None
    help: str
    panel: str = ""
    flag: str | None = None
    repeats: bool = False

    def parameter(self) -> inspect.Parameter:
        flag = self.flag or "--" + self.name.replace("_", "-")
        # Values stay text here, so that flags and files are checked by one set of rules.
        kind = (list[str] if self.repeats else str if self.value else bool) | None
        info = typer.Option(
            flag,
            metavar=self.value,
            help=self.help,
            rich_help_panel=self.panel or None,
            show_default=False,
        )
        return inspect.Parameter(
            self.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind, info],
        )


def _panel(title: str, *options: Option) -> tuple[Option, ...]:
    return tuple(Option(o.name, o.value, o.help, title, o.flag, o.repeats) for o in options)


def _toggle(name: str, text: str) -> Option:
    word = name.replace("_", "-")
    return Option(name, None, text, flag=f"--{word}/--no-{word}")


def only(group: tuple[Option, ...], *names: str) -> tuple[Option, ...]:
    return tuple(option for option in group if option.name in names)


DATA = _panel(
    "Data",
    Option(
        "data",
        "PATH",
        "An HCP or BIDS folder, a manifest, or an exported store. Default: simulated.",
    ),
    Option(
        "task", "NAME", "The task; several with commas. For HCP, 'all' is the 21-state problem."
    ),
    Option("derivatives", "DIR", "fMRIPrep output to take images and confounds from."),
    Option("space", "NAME", "Which version of each image, as in T1w or MNI152NLin6Asym:res-2."),
    Option("subjects", "A,B", "Use only these subjects."),
    Option("exclude_subjects", "A,B", "Leave these subjects out."),
    Option("sessions", "A,B", "Use only these sessions."),
    Option("exclude_sessions", "A,B", "Leave these sessions out."),
    Option("runs", "A,B", "Use only these runs: numbers, LR or RL, or patterns of their paths."),
    Option("exclude_runs", "A,B", "Leave these runs out."),
    Option(
        "groups", "FILE", "A table of subjects and their families, which a split keeps together."
    ),
)
LABELS = _panel(
    "Classes and windows",
    Option("conditions", "A,B", "The classes. Default: every condition."),
    Option("rename", "NEW=A+B", "Rename or merge conditions. May be repeated.", repeats=True),
    Option("label_column", "NAME", "The events' column of classes. Default: trial_type."),
    _toggle("rest", "Make unlabelled time a class."),
    _toggle("tasks_as_classes", "Decode the task rather than its conditions."),
    Option("hrf_delay", "SECONDS", "How far the signal lags the events, or 'auto'. Default: 5."),
    Option("block", "N", "Volumes per window. Default: 8 for HCP, else 1."),
    Option("merge_gap", "SECONDS", "Join events of one condition that are at most this far apart."),
    Option("tr", "SECONDS", "The repetition time. Default: from the sidecar or the header."),
)
CLEANING = _panel(
    "Cleaning and space",
    Option(
        "confounds",
        "SPEC",
        "none, motion6, motion12, motion24, wm_csf, global, compcor, high_pass, or columns and "
        "patterns; join with commas. Default: motion6 where there is a file.",
    ),
    Option("scrub", "MM", "Censor volumes whose framewise displacement is above this."),
    _toggle("non_steady", "Censor fMRIPrep's non-steady-state volumes. Default: on."),
    Option("motion_format", "NAME", "fsl, spm, hcp or afni, where a file's name does not tell."),
    Option("high_pass", "HZ", "Remove cosines below this frequency."),
    _toggle("detrend", "Remove each run's linear trend. Default: on."),
    _toggle("standardize", "Z-score each voxel in each run. Default: on."),
    Option("mask", "FILE", "The voxels to use. Default: the supplied or a computed brain mask."),
    Option("resolution", "MM", "Resample to voxels of this size."),
    Option("smooth", "FWHM", "Smooth with a Gaussian of this width in mm."),
)
SPLIT = _panel(
    "Split",
    Option(
        "split", "UNIT", "subject, group or run. Default: subject, or run if there are too few."
    ),
    Option("folds", "K", "Cross-validate, testing every run exactly once."),
    Option("test_share", "SHARE", "The test's share without --folds. Default: 0.2."),
    Option("validation_share", "SHARE", "Validation's share of the rest. Default: 0.15."),
    Option("seed", "N", "The seed of the split, the order and the weights. Default: 0."),
)
NET = _panel(
    "Network and training",
    Option("cnn", "2d|3d", "Axial slices or whole blocks. Default: 3d."),
    Option("model", "NAME", "A name from 'fmridecode models', or FILE.py:FUNCTION."),
    Option("width", "N", "Filters in the first layer."),
    Option("depth", "N", "Layers, stages or modules, by the model."),
    Option("dropout", "RATE", "Default: the model's own."),
    Option("epochs", "N", "The most epochs. Default: 20."),
    Option("patience", "N", "Stop after this many epochs without gain on validation. Default: 5."),
    Option("batch_size", "N", "Samples per step, over all devices. Default: 32."),
    Option("learning_rate", "RATE", "Default: 0.001. The settings file has further controls."),
    Option("from_model", "RESULT", "Start from a trained model, on its grid."),
    Option("freeze", "body", "Train only the head of that model."),
    Option("fine_tune_epochs", "N", "Then train all of it for this long, at a tenth of the rate."),
)
EVIDENCE = _panel(
    "Evidence",
    Option("baselines", "A,B", "Of svm and lda, or none. Default: both."),
    Option("controls", "A,B", "Of motion, outside_brain and time, or none. Default: all."),
    Option("permutations", "N", "Run a permutation test."),
    _toggle("alignment", "Check that the labels line up with the signal. Default: on."),
    _toggle("maps", "Also run 'explain'."),
)
CLUSTER = _panel(
    "Where it runs",
    Option("strategy", "NAME", "single, mirrored, multi-worker, parameter-server or spark."),
    Option("workers", "N", "Devices, local processes or Spark tasks."),
    Option("master", "URL", "Spark's master. Default: local."),
    Option("fold", "K", "Train only this fold, as one job of an array."),
)
FEED = _panel(
    "Where it runs",
    Option(
        "servers",
        "tcp://HOST:PORT",
        "Take the data from 'fmridecode serve'. May be repeated.",
        "",
        "--from",
        True,
    ),
    Option("keys", "DIR", "The folder from 'fmridecode keys', for any address but loopback."),
)
MACHINE = _panel(
    "Where it runs",
    Option("threads", "N", "Loader threads. Default: the cores that this job has."),
    Option("cache", "DIR", "Where cleaned runs are kept. FMRIDECODE_CACHE sets it too."),
    Option("cache_limit_gb", "GB", "The cache's size limit. Default: 100."),
)
CONFIG = (Option("config", "FILE", "A TOML file of settings. Flags override it."),)
OUT = (Option("out", "DIR", "Where to write."), Option("overwrite", None, "Replace what is there."))
RESUME = (Option("resume", None, "Continue an unfinished job from its last checkpoint."),)
OWN_LAYERS = (
    Option(
        "model", "FILE.py:FUNCTION", "Import this file first, if the net has layers of your own."
    ),
)
STUDY = CONFIG + DATA + LABELS + CLEANING + MACHINE
SPARK = only(CLUSTER, "strategy", "workers", "master")

SIMULATION = (
    Option("task", "NAME", "An HCP task, several with commas, or all. Default: motor."),
    Option("layout", "hcp|bids", "Default: hcp."),
    Option("subjects", "N", "Each has two runs of each task. Default: 20."),
    Option("resolution", "MM", "Default: 4."),
    Option("effect", "SIZE", "The strength of the responses; 0 for none. Default: 1."),
    Option("seed", "N", "Default: 0."),
    Option("order", "fixed|random", "The order of blocks. Default: fixed, as in HCP."),
    Option("motion_effect", "SIZE", "How strongly head motion follows the task. Default: 0."),
    Option("extra_delay", "SECONDS", "Delay the responses beyond the usual 5 s or so."),
    Option("orientation", "las|ras", "How images are stored. Default: las, as in HCP."),
)


def taking(*groups: tuple[Option, ...]) -> Callable[[F], F]:
    """Give a command these options. It receives them in its `**options`."""

    def decorate(command: F) -> F:
        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [p for p in own if p.kind is not p.VAR_KEYWORD]
        parameters += [option.parameter() for group in groups for option in group]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in options.items() if value is not None and value != []}
    if "servers" in found:
        found["servers"] = ",".join(found["servers"])
    return found
