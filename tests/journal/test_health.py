from shoal.core.work import Change, Landing, Rebased
from shoal.journal import events as e
from shoal.journal.codec import Loader, dump
from shoal.journal.folds.health import Health


def landed(commit, *paths):
    return e.Landed(commit=commit, files=dict.fromkeys(paths), message="", date=0)


def conflict(*paths):
    return e.NotLanded(landing=Landing("conflict", conflict=Rebased(Change("", {}), dict.fromkeys(paths, ""))))


def test_a_long_run_keeps_few_spans_and_loses_no_count():
    health = Health()
    for second in range(3600):
        health.apply(conflict("a") if second >= 2400 else landed("", "b"), second)

    assert health.span_seconds == 480
    assert [span.conflicts for span in health.spans] == [0] * 5 + [480, 480, 240]
    assert sum(span.landed for span in health.spans) == 2400
    assert Loader(Health)(dump(health)) == health


def test_the_hottest_files_and_the_distance_to_the_mark():
    health = Health()
    happened = [e.GreenMarked(commit="0", judged="0"), landed("1", "a", "b"), landed("2", "b", "c"), landed("3", "b")]
    for event in [*happened, conflict("c"), e.GreenMarked(commit="1", judged="3")]:
        health.apply(event, 0)

    assert (health.hottest(5), health.past_mark) == (["c", "b"], ["2", "3"])
