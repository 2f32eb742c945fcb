"""The manual's pages, and running the examples on one."""

import gc
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import fmridecode as fd
from fmridecode.runner.distributed.cluster import free_ports
from tests.support.processes import ROOT, succeed

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("models/*.md")])
# The blocks that `follow` skips, by their page and how they begin.
NOT_RUN = {
    ("README.md", "make demo"): "It installs. .ci/run runs both of its commands.",
    ("docs/architecture.md", "HCP, BIDS"): "A diagram",
    ("docs/clusters.md", '{"cluster"'): "It names other machines. A test parses it.",
    ("docs/examples/first-levels.md", "spm/participants.tsv"): "A listing of files",
    ("docs/examples/first-levels.md", "Maps: 80."): "Output, which the page's test compares",
}
_FENCED = re.compile(r"^ *(```+|~~~+)(.*?)\n(.*?)^ *\1", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: str
    language: str
    code: str

    def is_at(self, page, start):
        return self.page == page and self.code.startswith(start)

    @property
    def is_run(self):
        return not any(self.is_at(*place) for place in NOT_RUN)


def blocks_of(page):
    name = page.relative_to(ROOT).as_posix()
    fenced = _FENCED.findall(page.read_text(encoding="utf-8"))
    return [Block(name, language, code) for _, language, code in fenced]


def follow(page, cli=None):
    """Run a page's examples in order, and return what its Python defined.

    The fixture `cli` runs commands in this process, which spares starting one for each.
    """
    names, port = {}, free_ports(1)[0]
    for block in blocks_of(page):
        if block.is_run:
            RUNNERS[block.language](block.code.replace(":5555", f":{port}"), names, cli)
    # A script's exit would end the flows that TensorFlow still holds.
    for flow in [each for each in gc.get_objects() if type(each) is fd.Flow]:
        flow.close()
    return names


def _run_python(code, names, cli):
    exec(code, names)


def _run_shell(code, names, cli):
    if not (cli and all(line.startswith("fmridecode ") for line in code.splitlines())):
        succeed("bash", "-ec", code)
        return
    for line in code.splitlines():
        outcome = cli(*shlex.split(line)[1:])
        assert outcome.status == 0, line + outcome.err


def _save_settings(code, names, cli):
    """Its first line is a comment with the name by which a later command reads it."""
    Path(re.match(r"# (\S+\.toml)\n", code)[1]).write_text(code)


RUNNERS = {"python": _run_python, "sh": _run_shell, "toml": _save_settings}


def pictures_of(page):
    return re.findall(r"!\[.*?\]\((.*?)\)", page.read_text(encoding="utf-8"))
