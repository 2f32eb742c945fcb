"""Running the examples on a page of the manual."""

import gc
import re

import fmridecode as fd
from fmridecode.runner.distributed.cluster import free_ports
from tests.support.processes import ROOT, succeed

EXAMPLES = ROOT / "docs/examples"


def follow(page, cli=None):
    """Run a page's examples in order, and return what its Python defined.

    The fixture `cli` runs commands in this process, which spares starting one for each.
    """
    names = {}
    text = (ROOT / "docs" / page).read_text().replace(":5555", f":{free_ports(1)[0]}")
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        elif cli and all(line.startswith("fmridecode ") for line in code.splitlines()):
            for line in code.splitlines():
                outcome = cli(*line.split()[1:])
                assert outcome.status == 0, line + outcome.err
        else:
            succeed("bash", "-ec", code)
    # A script's exit would end the flows that TensorFlow still holds.
    for flow in [each for each in gc.get_objects() if type(each) is fd.Flow]:
        flow.close()
    return names


def pictures_of(page):
    return re.findall(r"!\[.*?\]\((.*?)\)", page.read_text())
