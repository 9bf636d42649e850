import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.core.work import EXECUTABLE, FILE, INCOMING, Change, Entry
from shoal.git.command import git
from tests.support.trunks import bench_in

# Names that sort differently as files and as folders, and that clash as one or the other.
PATHS = st.lists(st.sampled_from(["a", "a.b", "a0", "é"]), min_size=1, max_size=3).map("/".join)
TEXTS = st.lists(st.sampled_from([b"1\n", b"2\n", b"3\r\n", b"\xff\n", b"\0"]), max_size=6).map(b"".join)


def without_clashes(files):
    return {path: data for path, data in files.items() if not any(other.startswith(f"{path}/") for other in files)}


TREES = st.dictionaries(PATHS, TEXTS, max_size=6).map(without_clashes)
EDITS = st.dictionaries(PATHS, st.none() | TEXTS, max_size=3)


def edited(files, edit):
    return without_clashes({path: data for path, data in (files | edit).items() if data is not None})


@settings(max_examples=20)
@given(history=st.lists(st.tuples(TREES, st.sampled_from(["go on", "publish", "crash"])), min_size=1, max_size=6))
def test_git_reads_what_landed_whenever_the_process_died(tmp_path_factory, history):
    folder = tmp_path_factory.mktemp("trunk")

    async def scenario():
        pending, commits = list(history), {}
        while pending:
            async with bench_in(folder) as bench:
                while pending:
                    wanted, then = pending.pop(0)
                    before = bench.trunk.head.tree
                    head = bench.land(bench.edit_to(wanted))
                    assert bench.contents(head.tree) == wanted
                    assert before.edit(before.diff(head.tree)).oid == head.tree.oid
                    commits[head.oid] = wanted
                    if then == "publish":
                        await bench.store.publish()
                    elif then == "crash":
                        break
        async with bench_in(folder) as bench:
            await bench.store.publish()
            git(bench.repository, "fsck", "--strict")
            assert git(bench.repository, "rev-list", "--reverse", "trunk").split()[1:] == list(commits)
            for commit, wanted in commits.items():
                listed = git(bench.repository, "ls-tree", "-rz", "--name-only", commit).split("\0")[:-1]
                assert (set(listed), bench.contents(bench.store.tree(commit))) == (set(wanted), wanted)

    asyncio.run(scenario())


def test_no_merge_drops_a_side(tmp_path):
    loop = asyncio.new_event_loop()
    opened = bench_in(tmp_path)
    bench = loop.run_until_complete(opened.__aenter__())

    async def scenario(base, ours, theirs):
        start = bench.land(bench.edit_to(base))
        change = Change(start.oid, start.tree.diff(start.tree.edit(bench.edit_to(theirs))))
        bench.land(bench.edit_to(ours))
        rebased = bench.trunk.rebase(change)
        merged = bench.contents(bench.store.tree_with(rebased.change))
        everything = b"".join(merged.values())
        for side in (ours, theirs):
            for path, data in side.items():
                if b"mark" in data:
                    assert data[data.index(b"mark") :] in everything, path
        if not rebased.conflicts:
            assert b"<<<<<<<" not in everything
            assert not any(INCOMING in path for path in merged)
        if ours == base:
            assert (merged, rebased.conflicts) == (theirs, {})

    def marked(edit, side):
        return {path: data and data + f"mark {side} {path}\n".encode() for path, data in edit.items()}

    @settings(max_examples=400)
    @given(TREES, EDITS, EDITS)
    def check(base, ours, theirs):
        loop.run_until_complete(scenario(base, edited(base, marked(ours, 1)), edited(base, marked(theirs, 2))))

    try:
        check()
    finally:
        loop.run_until_complete(opened.__aexit__(None, None, None))
        loop.close()


TEXT = b"".join(b"line %d \xe9\n" % n for n in range(20))
EARLY, LATE = TEXT.replace(b"line 2 ", b"two "), TEXT.replace(b"line 17 ", b"seventeen ")
BOTH = EARLY.replace(b"line 17 ", b"seventeen ")


@pytest.mark.parametrize(
    ("ours", "theirs", "merged", "conflicts"),
    [
        ({"f": EARLY}, {"f": LATE}, {"f": BOTH}, set()),
        ({"f": None, "g": EARLY}, {"f": LATE}, {"g": BOTH}, set()),
        ({"f": EARLY}, {"f": None, "d/g": LATE}, {"d/g": BOTH}, set()),
        ({"f": None}, {"f": None}, {}, set()),
        ({"f": None}, {"f": LATE}, {f"f{INCOMING}": LATE}, {"f"}),
        ({"f": EARLY}, {"f": None}, {"f": EARLY}, {"f"}),
        ({"n": b"1"}, {"n/x": b"2"}, {"f": TEXT, "n": b"1", f"n{INCOMING}/x": b"2"}, {"n"}),
        (
            {"n": b"1\n"},
            {"n": b"2\n"},
            {"f": TEXT, "n": b"<<<<<<< trunk\n1\n=======\n2\n>>>>>>> incoming\n"},
            {"n"},
        ),
    ],
)
def test_merges(tmp_path, ours, theirs, merged, conflicts):
    async def scenario():
        async with bench_in(tmp_path) as bench:
            base = bench.land(bench.files({"f": TEXT}))
            bench.land(bench.files(ours))
            rebased = bench.trunk.rebase(Change(base.oid, bench.files(theirs)))
            return bench.contents(bench.store.tree_with(rebased.change)), set(rebased.conflicts)

    assert asyncio.run(scenario()) == (merged, conflicts)


def test_a_new_mode_and_new_content_combine(tmp_path):
    async def scenario():
        async with bench_in(tmp_path) as bench:
            old, new = bench.store.save(b"\0old"), bench.store.save(b"\0new")
            base = bench.land({"f": Entry(FILE, old)})
            bench.land({"f": Entry(EXECUTABLE, old)})
            assert bench.trunk.rebase(Change(base.oid, {"f": Entry(FILE, new)})).change.files == {
                "f": Entry(EXECUTABLE, new)
            }

    asyncio.run(scenario())
