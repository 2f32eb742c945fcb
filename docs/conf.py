"""How Sphinx builds the site (`make docs`) from the pages as they stand in the repository.

The pages stay plain Markdown. What only a site needs is added here as they are read.
"""

import inspect
import re
import runpy
import shutil
from pathlib import Path
from typing import Any

import fmridecode
from fmridecode import spark
from fmridecode.config.commands import SETTINGS_HEADING

ROOT = Path(__file__).parents[1]
public_members = runpy.run_path(str(ROOT / "docs/public_names.py"))["public_members"]
LINK = re.compile(r"\[([^\]]+)\]\(([^)#]+)\)")
SECTION = re.compile(r"^\| ([^|]+) \| (\[.*) \|$", re.MULTILINE)

project = html_title = "fmridecode"
release = fmridecode.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**.md", "models/*.md"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_copy_source = html_show_copyright = False


def contents(page: str, text: str) -> str:
    """The sidebar follows the rows of the README's table of pages."""
    if page == "docs/nets":
        return toctree([f"/models/{card.name}" for card in sorted(ROOT.glob("models/*.md"))])
    if page != root_doc:
        return ""
    sections = SECTION.findall(text.partition("\n## Manual\n")[2])
    return "".join(
        toctree([f"{title} <{path}>" for title, path in LINK.findall(links)], caption)
        for caption, links in sections
    )


def toctree(pages: list[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def reference() -> str:
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Errors": [], "Spark": []}
    for module in (fmridecode, spark):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                title, directive = "Functions", f"autofunction:: {path}"
            elif issubclass(value, Exception):
                title, directive = "Errors", f"autoexception:: {path}\n   :show-inheritance:"
            else:
                members = [m for m in dir(value) if m in public_members(name, value)]
                shown = [m for m in members if f"    {m}: " not in value.__doc__]
                title, directive = "Classes", f"autoclass:: {path}()"
                directive += f"\n   :members: {', '.join(shown)}" * bool(shown)
            sections["Spark" if module is spark else title].append(f".. {directive}\n\n")
    return "".join(
        f"\n## {title}\n\n```{{eval-rst}}\n{''.join(directives)}```\n"
        for title, directives in sections.items()
    )


def adapt_page(app: Any, page: str, source: list[str]) -> None:
    """A site has no folders to browse, so links to them become plain text."""
    folder = (ROOT / page).parent
    text = LINK.sub(lambda link: link[1] if (folder / link[2]).is_dir() else link[0], source[0])
    source[0] = text + contents(page, text) + (reference() if page == "docs/reference" else "")


def fold_settings(app: Any, kind: str, name: str, value: Any, _: Any, lines: list[str]) -> None:
    """A function's settings are shown as `help` prints them, behind a click."""
    if SETTINGS_HEADING in lines:
        start = lines.index(SETTINGS_HEADING)
        lines[start:] = [
            *(".. raw:: html", "", f"   <details><summary>{SETTINGS_HEADING[:-1]}</summary>", ""),
            *(".. code-block:: text", "", *(f" {line}" for line in lines[start + 1 :]), ""),
            *(".. raw:: html", "", "   </details>", ""),
        ]


def add_index(app: Any, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Any) -> None:
    app.connect("source-read", adapt_page)
    app.connect("autodoc-process-docstring", fold_settings, priority=0)
    app.connect("build-finished", add_index)
