"""BIDS file names, and the inheritance principle."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fmridecode.errors import InputError, listed
from fmridecode.sources.folders import contents, walk
from fmridecode.sources.listing import plain_label

_INDICES = ("run", "echo", "res")
# Files that differ only in these entities are versions of one acquisition.
VARIANTS = {"space", "cohort", "res", "den", "desc", "echo", "part", "rec", "variant", "hemi"}

Key = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class BidsFile:
    path: Path
    entities: dict[str, str]
    suffix: str
    extension: str

    @classmethod
    def parse(cls, path: Path) -> BidsFile:
        stem, dot, extension = path.name.partition(".")
        words = stem.split("_")
        entities = dict(word.split("-", 1) for word in words if "-" in word)
        for key in entities.keys() & _INDICES:
            entities[key] = plain_label(entities[key])
        if "task" in entities:
            entities["task"] = entities["task"].lower()
        # The first generation of fMRIPrep wrote two suffixes, as in `_bold_confounds.tsv`.
        suffix = "_".join(word for word in words if "-" not in word)
        return cls(path, entities, suffix, dot + extension)

    def applies_to(self, entities: dict[str, str]) -> bool:
        return self.entities.items() <= entities.items()


def acquisition_key(file: BidsFile) -> Key:
    return tuple(sorted(item for item in file.entities.items() if item[0] not in VARIANTS))


class BidsTree:
    """The files at the top of a BIDS folder and under its subjects."""

    def __init__(self, root: Path) -> None:
        self.root = root
        folders, top = contents(root)
        listing = {root: top}
        for folder in folders:
            if folder.name.startswith("sub-"):
                listing |= walk(folder)
        self._files: dict[tuple[Path, str], list[BidsFile]] = defaultdict(list)
        for folder, paths in listing.items():
            for file in map(BidsFile.parse, paths):
                self._files[folder.relative_to(root), file.suffix].append(file)

    def with_suffix(self, *suffixes: str) -> list[BidsFile]:
        groups = self._files.items()
        return [file for (_, suffix), files in groups if suffix in suffixes for file in files]

    def inside(self, folder: Path, *suffixes: str) -> list[BidsFile]:
        """Files in a folder, which is given relative to the root."""
        return [file for suffix in suffixes for file in self._files.get((folder, suffix), [])]

    def inherited(
        self, folder: Path, entities: dict[str, str], suffix: str, extension: str
    ) -> list[Path]:
        """The files that apply to a run, from the most general to the most specific."""
        applying: list[Path] = []
        for level in (*reversed(folder.parents), folder):
            files = [
                file
                for file in self.inside(level, suffix)
                if file.extension == extension and file.applies_to(entities)
            ]
            files.sort(key=lambda file: len(file.entities))
            if len(files) > 1 and len(files[-1].entities) == len(files[-2].entities):
                raise InputError(
                    f"Two files apply equally to one run: {listed(f.path for f in files[-2:])}. "
                    "Remove or rename one."
                )
            applying += [file.path for file in files]
        return applying


def sidecars_around(image: Path) -> tuple[Path, ...]:
    """The sidecars of an image given by its path: those it inherits, or the one beside it."""
    bold = BidsFile.parse(image)
    if "sub" not in bold.entities or bold.suffix != "bold":
        beside = image.with_name(Path(image.name.removesuffix(".gz")).stem + ".json")
        return (beside,) if os.path.lexists(beside) else ()
    sidecars: list[Path] = []
    for folder in image.parents:
        paths = (*folder.glob("bold.json"), *folder.glob("[!.]*_bold.json"))
        files = [BidsFile.parse(path) for path in paths]
        files.sort(key=lambda file: len(file.entities))
        sidecars[:0] = [file.path for file in files if file.applies_to(bold.entities)]
        if not folder.name.startswith(("func", "ses-", "sub-")):
            break
    return tuple(sidecars)
