"""Loading a result never runs code from it."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import fmridecode as fd
from tests.support.processes import ROOT, succeed


@pytest.fixture
def copy(trained):
    return Path(shutil.copytree(trained.folder, "result"))


def rewrite(path, change, module="", **more):
    """Change the last layer whose module begins so."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    layers = config["config"]["layers"]
    change([layer for layer in layers if layer["module"].startswith(module)][-1])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)} | more).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "layer",
    [
        {"module": "keras.layers", "class_name": "Lambda"},
        {"module": "planted", "class_name": "Layer", "registered_name": "Layer"},
        {"module": "keras.utils", "class_name": "get_file"},
    ],
)
def test_a_model_that_names_other_code_is_refused(copy, layer, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    rewrite(copy / "model.keras", lambda last: last.update(layer))
    with pytest.raises(fd.InputError, match="would run code"):
        fd.open_result(copy).model()
    assert not Path("ran").exists()


def test_weights_that_could_hold_a_pickle_are_refused(copy):
    rewrite(copy / "model.keras", lambda last: None, **{"model.weights.npz": b""})
    with pytest.raises(fd.InputError, match="should hold just"):
        fd.open_result(copy).model()


@pytest.mark.slow
def test_a_model_file_named_in_the_settings_is_not_imported(copy, simulated, quick):
    (copy / "planted.py").write_text("open('ran', 'w')")
    config = copy / "config.toml"
    config.write_text(config.read_text().replace('model = "default"', 'model = "planted.py:f"'))
    assert fd.open_result(copy).settings.model.endswith("planted.py:f")
    fd.evaluate(copy)
    quick(simulated, from_model=copy)
    assert not Path("ran").exists()


@pytest.mark.slow
def test_importing_the_nets_registers_every_layer_of_ours():
    """In a new process, which has built no net."""
    script = "import fmridecode.nets, keras; print(*keras.saving.get_custom_objects())"
    sources = "".join(path.read_text() for path in (ROOT / "fmridecode/nets").glob("*.py"))
    ours = {f"fmridecode>{name}" for name in re.findall(r"@register\nclass (\w+)", sources)}
    assert len(ours) > 7 and ours <= set(succeed(sys.executable, "-c", script).split())


@pytest.mark.parametrize("module", ["keras", "fmridecode"])
def test_a_model_of_a_later_keras_opens_unless_it_uses_what_this_one_lacks(copy, module):
    def saved_with(**options):
        later = {"metadata.json": json.dumps({"keras_version": "3.100.0"})}
        rewrite(copy / "model.keras", lambda own: own["config"].update(options), module, **later)
        return fd.open_result(copy)

    expected = fd.open_result(copy).model().get_weights()
    found = saved_with(renorm=False, quantization_config=None).model().get_weights()
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    with pytest.raises(fd.InputError, match=r"saved by Keras 3\.100\.0.*Upgrade Keras"):
        saved_with(renorm=True).model()
