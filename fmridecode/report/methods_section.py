"""`Methods`: paragraphs under headings, the references that they cite, and their files."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

from fmridecode._runtime.files import write_text
from fmridecode.report.wording import joined

_TEX = str.maketrans({"ä": r"{\"a}", "ö": r"{\"o}", "ß": r"{\ss}", "ć": r"{\'c}", "–": "--"})
_MARKUP = re.compile(r"[\\`*<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Reference:
    key: str
    author: list[str]
    title: str
    year: str
    journal: str = ""
    booktitle: str = ""
    volume: str = ""
    pages: str = ""
    doi: str = ""

    @property
    def citation(self) -> str:
        names = [name.partition(",")[0] for name in self.author]
        return f"{joined(names) if len(names) < 3 else f'{names[0]} et al.'}, {self.year}"

    def __str__(self) -> str:
        authors = ", ".join(self.author).replace("others", "et al.")
        source = ", ".join(filter(None, (self.journal or self.booktitle, self.volume, self.pages)))
        doi = f" doi:{self.doi}" if self.doi else ""
        return f"{authors} ({self.year}). {self.title}. {source}.{doi}"

    def bibtex(self) -> str:
        # The inner braces keep the capitals of a word such as fMRI.
        title = re.sub(r"\b(\w+[A-Z]\w*|Python|P(?=-))", r"{\1}", self.title)
        fields = vars(self) | {"key": "", "author": " and ".join(self.author), "title": title}
        lines = "".join(f"  {k} = {{{v.translate(_TEX)}}},\n" for k, v in fields.items() if v)
        return f"@{'article' if self.journal else 'inproceedings'}{{{self.key},\n{lines}}}\n"


@cache
def known_references() -> list[Reference]:
    text = resources.files(__package__).joinpath("references.toml").read_text("utf-8")
    return [Reference(key, **fields) for key, fields in tomllib.loads(text).items()]


class Methods:
    def __init__(self, sentences: Mapping[str, Iterable[str]]) -> None:
        """A heading without sentences is left out."""
        paragraphs = {heading: " ".join(own) for heading, own in sentences.items()}
        self.paragraphs = {heading: text for heading, text in paragraphs.items() if text}
        text = " ".join(paragraphs.values())
        self.references = [each for each in known_references() if each.citation in text]

    def save(self, folder: Path) -> None:
        parts = ["# Methods"]
        parts += [f"## {heading}\n\n{_plain(text)}" for heading, text in self.paragraphs.items()]
        parts += ["## References", *(_plain(str(each)) for each in self.references)]
        write_text(folder / "methods.md", "\n\n".join(parts) + "\n")
        write_text(folder / "references.bib", "\n".join(each.bibtex() for each in self.references))


def _plain(text: str) -> str:
    """Users' labels must not become Markdown."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
