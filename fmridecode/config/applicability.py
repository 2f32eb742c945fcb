"""Finding the options that can have no effect, from the declarations of the settings."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fmridecode.config.panels import Option, flag
from fmridecode.config.settings import OPTIONS, Settings, idle_values
from fmridecode.errors import InputError

_KINDS = {
    "lss": "--samples lss, whose GLM models each event's response",
    "lsa": "--samples lsa, whose GLM models each event's response",
    "runwise": "--samples runwise, whose GLM gives one beta per condition and run",
    "maps": "a table of maps, which has no time series (--standardize-within z-scores maps)",
}
OF_LABELS = (
    "conditions", "where", "rename", "label_column", "target", "tasks_as_classes", "hrf_delay",
    "merge_gap", "rest", "standardize_within",
)  # fmt: skip


def check_kind_of_sample(settings: Settings) -> None:
    """Refuse what the samples rule out. Windows are only the default, and may turn out maps."""
    if settings.samples in _KINDS:
        idle = idle_values(settings.samples)
        _refuse([n for n in idle if getattr(settings, n) != idle[n]], _KINDS[settings.samples])
    if not settings.labels:
        names = [o.name for o in _changed(settings) if o.name in OF_LABELS]
        names += ["samples"] if settings.samples != "windows" else []
        _refuse(names, "a study without labels, which is all the windows of its time series")
    if settings.target is not None:
        names = [o.name for o in _changed(settings) if o.labels_classes]
        _refuse(names, "a --target, of which each event has its own value")


def unused_options(
    settings: Settings, command: str, taken: Collection[str], is_net: bool, refuse: bool = True
) -> list[str]:
    """A warning for each option that the command does not take, or whose need is not met.

    An `essential` option is refused instead, since the user meant a different analysis.
    """
    warnings = []
    for option in _changed(settings):
        if option.name not in taken:
            reason = f"`{command}` does not take it"
        elif option.needs and not option.needs.is_met(settings, is_net):
            reason = f"it needs {option.needs.what}"
        else:
            continue
        name = f"{option.name} ({flag(option.name)})" if option.spelling else option.name
        if option.essential and refuse:
            raise InputError(f"The setting {name} cannot apply: {reason}. Drop it.")
        warnings.append(f"The setting {name} has no effect: {reason}.")
    return warnings


def _changed(settings: Settings) -> Iterator[Option]:
    """A result's config.toml states every setting, so only one off its default counts."""
    usual = Settings(samples=settings.samples)
    return (o for name, o in OPTIONS.items() if getattr(settings, name) != getattr(usual, name))


def _refuse(names: list[str], samples: str) -> None:
    if names:
        flags, pronoun = " and ".join(map(flag, names)), "them" if len(names) > 1 else "it"
        raise InputError(f"{flags} cannot apply to {samples}. Drop {pronoun}.")
