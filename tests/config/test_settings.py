from pathlib import Path

import pytest

import fmridecode as fd
from fmridecode.config.loading import load_settings, to_toml


def test_flags_beat_the_file_and_the_file_beats_the_preset(simulated):
    Path("s.toml").write_text("block = 4\nhrf-delay = 3")
    assert fd.open_study(simulated).settings.block == 8
    assert fd.open_study(simulated, config="s.toml").settings.block == 4
    settings = fd.open_study(simulated, config="s.toml", block=2).settings
    assert (settings.block, settings.hrf_delay) == (2, 3)


def test_paths_are_relative_to_the_file():
    Path("sub").mkdir()
    Path("sub/s.toml").write_text('data = "../d"\nmodel = "net.py:build"')
    settings = load_settings("sub/s.toml")
    assert (settings.data, settings.model) == (Path.cwd() / "d", f"{Path.cwd()}/sub/net.py:build")


def test_what_is_written_reads_back():
    settings = load_settings(
        data="d", rename='l "x"=a+b', augment={"noise": 0.5}, conditions=["a,b", "é"], folds=3
    )
    Path("s.toml").write_text(to_toml(settings), encoding="utf-8")
    assert load_settings("s.toml").outcome() == settings.outcome()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("epoch = 3", ["'epoch'", "Did you mean 'epochs'"]),
        ("[augment]\nflip = true", ["'flip'"]),
        ("block = 0", ["--block", "greater than 0"]),
        ("tr = nan", ["--tr"]),
        ("block =", ["not valid TOML"]),
    ],
)
def test_bad_settings(cli, text, words):
    Path("s.toml").write_text(text)
    assert cli("train", "--config", "s.toml").refused("s.toml", *words)
