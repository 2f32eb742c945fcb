import numpy as np
import pytest

from fmridecode.analyses.trained_models.episodes import find_episodes, overlap_scores
from fmridecode.records import Event, Timing


def test_episodes_have_the_delay_taken_out_and_ignore_a_blip():
    p = np.full((40, 2), 0.5)
    p[10:20], p[14], p[30] = (0.9, 0.1), (0.45, 0.55), (0.2, 0.8)
    ((event, confidence),) = find_episodes(p, ["a", "b"], Timing(1.0, 40, 0.5), 4.0, 0.75, p)
    assert event == Event(6.5, 10.0, "a")
    assert confidence == pytest.approx(0.855)


def test_overlap_by_hand():
    true = [Event(0, 10, "a"), Event(20, 10, "b")]
    found = overlap_scores([Event(2, 10, "a"), Event(20, 10, "a")], true)
    assert found["mean_iou"] == pytest.approx((8 / 12 + 0) / 2)
    assert (found["n_found"], found["n_false"]) == (1, 1)


def test_overlap_of_nested_and_unordered_events():
    true = [Event(30, 10, "a"), Event(0, 100, "a"), Event(35, 0, "a"), Event(100, 5, "b")]
    detected = [Event(105, 5, "b"), Event(60, 20, "a"), Event(30, 5, "a")]
    scores = overlap_scores(detected, true)
    assert scores["mean_iou"] == pytest.approx((5 / 10 + 20 / 100) / 4)
    assert (scores["n_found"], scores["n_false"]) == (1, 1)


def test_overlap_looks_at_each_event_a_few_times(monkeypatch):
    looks = []
    monkeypatch.setattr(Event, "end_s", property(lambda e: looks.append(1) or e.onset_s + 8))
    events = [Event(6 * i, 8, "a") for i in range(300)]
    assert overlap_scores(events, events)["mean_iou"] == 1
    assert len(looks) < 20 * len(events)
