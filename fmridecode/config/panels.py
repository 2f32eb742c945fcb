"""What a setting declares: its flag, its help, its heading, and where it applies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from fmridecode.config.needs import Need


@dataclass(frozen=True)
class Option:
    """`metavar` names the value in the help; a switch has none. An empty `flag` means no flag."""

    name: str
    metavar: str | None
    help: str
    default: str = ""
    panel: str = ""
    flag: str | None = None
    repeats: bool = False
    needs: Need | None = None
    # Whether it is refused, and not only warned of, where it can have no effect.
    essential: bool = False
    # The kinds of sample that it applies to, if not all; and its value for the others.
    kinds: tuple[str, ...] = ()
    off: Any = None
    # Whether it makes or joins classes, which a continuous target does not have.
    labels_classes: bool = False

    @property
    def spelling(self) -> str:
        if self.flag is not None:
            return self.flag
        on, off = flag(self.name), flag(f"no_{self.name}")
        return on if self.metavar else f"{on}/{off}"


@dataclass(frozen=True)
class Panel:
    """A heading of `--help` and of the manual. Calling it declares a setting under it."""

    title: str

    def __call__(
        self,
        default: Any,
        metavar: str | None,
        help: str,
        usual: str | None = None,
        **more: Any,
    ) -> Any:
        """`usual` says what happens when the setting is left out, if its default does not.

        `more` are further fields of `Option`.
        """
        shown = _in_words(default) if usual is None else usual
        extra = {"metavar": metavar, "default": shown, "panel": self.title, "off": default} | more
        return Field(default, description=help, json_schema_extra=extra)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def options_of(group: type[BaseModel]) -> list[Option]:
    options = []
    for name, field in group.model_fields.items():
        extra: Any = field.json_schema_extra
        options.append(Option(name, help=str(field.description), **extra))
    return options


def _in_words(default: Any) -> str:
    match default:
        case bool():
            return str(default).lower()
        case int() | float():
            return f"{default:g}"
        case str():
            return default
        case list():
            return ",".join(default)
    return ""


DATA = Panel("Data")
LABELS = Panel("Classes and windows")
CLEANING = Panel("Cleaning and space")
SPLIT = Panel("Split")
MODEL = Panel("Model and training")
EVIDENCE = Panel("Evidence")
EXECUTION = Panel("Where it runs")
RSA = Panel("Representational similarity")
PERSON = Panel("A new person")
