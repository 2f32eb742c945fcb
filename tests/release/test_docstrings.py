"""Every public name documents its parameters, its result and its errors."""

import ast
import builtins
import dataclasses
import inspect
import pydoc
import re
import textwrap

import pytest
import typer

import fmridecode as fd
from docs.public_names import public_members
from fmridecode import spark
from fmridecode.cli.main import app
from fmridecode.config.commands import SETTINGS_HEADING
from fmridecode.config.settings import Settings
from fmridecode.flow.options import FlowOptions

PUBLIC = {
    prefix + name: getattr(module, name)
    for prefix, module in {"": fd, "spark.": spark}.items()
    for name in module.__all__
}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
MEMBERS = {
    f"{name}.{member}": inspect.getattr_static(kind, member, None)
    for name, kind in CLASSES.items()
    for member in sorted(public_members(name, kind))
}
FUNCTIONS = {name: value for name, value in (PUBLIC | MEMBERS).items() if inspect.isfunction(value)}


def section(value, title):
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", inspect.getdoc(value) or "", re.MULTILINE)
    return found[1] if found else ""


def entries(value, title):
    return re.findall(r"^    \**(\w+): \S", section(value, title), re.MULTILINE)


def raised_in(function):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))
    return {node.exc.func.id for node in nodes if isinstance(node, ast.Raise) and node.exc}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_and_methods(name):
    function = FUNCTIONS[name]
    signature, errors = inspect.signature(function), set(entries(function, "Raises"))
    assert function.__doc__ and function.__doc__.partition("\n")[0].endswith(".")
    assert entries(function, "Args") == [p for p in signature.parameters if p != "self"]
    assert bool(section(function, "Returns")) == (signature.return_annotation != "None")
    assert raised_in(function) <= errors <= {*CLASSES, *vars(builtins)}
    assert name in MEMBERS or "InputError" in errors  # each function checks what it is given


@pytest.mark.parametrize("name", CLASSES)
def test_classes_and_their_attributes(name):
    kind = CLASSES[name]
    members = public_members(name, kind)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else []
    stored = [f.name for f in fields if f.name in members] or list(
        getattr(kind, "model_fields", getattr(kind, "_fields", ()))
    )
    assert kind.__doc__ and not kind.__doc__.startswith(f"{kind.__name__}(")
    assert entries(kind, "Attributes") == stored
    assert [m for m in members - set(stored) if not MEMBERS[f"{name}.{m}"].__doc__] == []


def test_the_keywords_of_a_flow():
    documented = entries(fd.Study.flow, "Args") + entries(fd.Study.flow, "Keyword Args")
    assert set(documented) - {"more"} == set(FlowOptions.model_fields)


def settings_in_help(function):
    listed = pydoc.plaintext.document(function).partition(SETTINGS_HEADING)[2]
    return set(re.findall(r"^ {8}(\w+) \(", listed, re.MULTILINE))


def test_the_help_of_train_lists_its_settings():
    others = {
        "lags",
        "generalise",
        "distance",
        "noise",
        "model_rdms",
        "similarity",
        "data",
        "atlas",
        "radius",
        "correction",
        "cluster_p",
    }
    others |= {"between", "correlate", "regions", "own_data"}
    assert settings_in_help(fd.train) == set(Settings.model_fields) - others | {"config"}
    assert "block (N): Volumes per window. Default: 8 for HCP, else 1." in fd.train.__doc__


@pytest.mark.parametrize(
    "name", ["evaluate", "explain", "rois", "searchlight", "group", "simulate"]
)
def test_a_functions_help_has_the_options_of_its_command(name):
    function, command = getattr(fd, name), typer.main.get_command(app).commands[name]
    flags = {p.name for p in command.params if p.param_type_name == "option"}
    assert settings_in_help(function) - {"class_weights", "labels"} == flags - set(
        inspect.signature(function).parameters
    )
