from hypothesis import given, settings, strategies as st

from fmridecode.records import Confounds, Event, Run, Timing
from fmridecode.samples.windows import Rule, merged


def starts(events, rule, timing):
    return [w.first_volume for w in rule.cut(Run("r", "s", timing, tuple(events))).windows]


def test_the_manuals_example():
    event, timing = [Event(15, 22.5, "a")], Timing(2.5, 121)
    assert starts(event, Rule(0, 1), timing) == list(range(6, 15))
    assert starts(event, Rule(0, 4), timing) == [6, 10]
    assert starts(event, Rule(5, 1), timing) == list(range(8, 17))


def test_a_millisecond_is_on_the_boundary():
    assert starts([Event(4.001, 4, "a")], Rule(0, 1), Timing(2, 40)) == [2, 3]
    assert starts([Event(4.002, 4, "a")], Rule(0, 1), Timing(2, 40)) == [3, 4]


@settings(max_examples=400)
@given(
    tr=st.sampled_from([500, 720, 1000, 2500]),
    start=st.sampled_from([0, 360, 1000]),
    delay=st.sampled_from([0, 720, 5000, -2000]),
    block=st.integers(1, 9),
    events=st.lists(
        st.tuples(st.integers(-100, 600), st.integers(0, 200), st.integers(-2, 2)), max_size=4
    ),
    censored=st.frozensets(st.integers(0, 39), max_size=4),
)
def test_the_rule_against_whole_milliseconds(tr, start, delay, block, events, censored):
    events = sorted((100 * onset + nudge, 100 * duration) for onset, duration, nudge in events)
    expected, dropped = [], 0
    for number, (onset, duration) in enumerate(events):
        later = [i for i in range(-100, 400) if start + i * tr >= onset + delay - 1]
        count = sum(start + i * tr < onset + duration + delay - 1 for i in later)
        for first in later[: max(1, count // block) * block : block]:
            if all(0 <= v < 40 and v not in censored for v in range(first, first + block)):
                expected.append((number, first))
            else:
                dropped += 1
    run = Run(
        "r",
        "s",
        Timing(tr / 1000, 40, start / 1000),
        tuple(Event(onset / 1000, duration / 1000, "a") for onset, duration in events),
        confounds=Confounds(censored=censored),
    )
    cut = Rule(delay / 1000, block).cut(run)
    assert [(w.event, w.first_volume) for w in cut.windows] == expected
    assert cut.dropped.total() == dropped
    for window in cut.windows:
        assert window.first_volume in window.leeway
        assert not censored & set(range(window.leeway[0], window.leeway[-1] + block))


def test_merging():
    events = [
        Event(0, 1, "a"),
        Event(3, 1, "a"),
        Event(6.5, 1, "a"),
        Event(8, 0.5, "b"),
        Event(9, 1, "a"),
    ]
    assert merged(events, 2) == [Event(0, 4, "a"), *events[2:]]
    assert merged(events, None) == events
