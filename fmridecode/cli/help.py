"""Help in plain text, with options under headings. Rich's boxes would double the time it takes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


class Sectioned(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """An option whose metavar ends in `...` takes several values, as from a shell's glob."""
        greedy = {flag for p in self.params if str(p.metavar).endswith("...") for flag in p.opts}
        spelled: list[str] = []
        taker = None
        for word in args:
            if word.startswith("-"):
                taker = flag if (flag := word.partition("=")[0]) in greedy else None
            elif taker and spelled[-1] != taker:
                spelled.append(taker)
            spelled.append(word)
        return super().parse_args(ctx, spelled)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(str(p.metavar) for p in self.params if _is_argument(p)), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = defaultdict(list)
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            if _is_argument(parameter):
                sections["Arguments"].append((parameter.metavar, parameter.help or ""))
            else:
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                sections[title].append(parameter.get_help_record(ctx))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")
