import asyncio
import os
import shutil
from contextlib import asynccontextmanager

import pytest

from shoal.config.loading.validation import layer_errors, validate
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.work import Change
from shoal.journal.events import Bisected
from shoal.judge.oracle import bisection as oracle_module
from shoal.judge.oracle.bisection import Oracle
from shoal.sandbox.factory import open_sandbox
from shoal.workspace.local import LocalWorkspaces
from tests.support.trunks import bench_in

# A part is built by copying it, and the whole passes if every built part says "good".
TABLE = {
    "parts": "parts/*",
    "with_oracle": "cp {part} {out}",
    "with_candidate": "bash cc.sh {part} {out}",
    "test": "bash whole.sh {outs}",
}
FILES = {f"parts/{name}": "good\n" for name in "abcde"} | {"whole.sh": '! grep -L good "$@" | grep .', "cc.sh": ""}


def compiler(**faults):
    cases = "".join(f"parts/{name}) {action};; " for name, action in faults.items())
    return {"cc.sh": f'case $1 in {cases}*) cp "$1" "$2";; esac'}


WRONG = 'echo bad >"$2"'


class Job:
    def __init__(self, top, bench, files, subfolder, settings):
        self.bench, self.subfolder = bench, subfolder
        if not bench.contents(bench.trunk.head.tree):
            bench.land(self._files(files))
        self.start = bench.trunk.head
        config = Config(**settings)
        sandbox = open_sandbox(config, top / "repo", (), [top / "run"], os.environ)
        self.workspaces = LocalWorkspaces(top / "run", bench.store, sandbox, config, subfolder, ())
        self.oracle = Oracle(config, bench.journal, bench.store, self.workspaces, self.start.oid, subfolder)

    def _files(self, texts):
        contents = {path: None if text is None else text.encode() for path, text in texts.items()}
        return self.bench.files({os.path.join(self.subfolder, path): data for path, data in contents.items()})

    def tree(self, edits):
        return self.start.tree.edit(self._files(edits))

    async def follow(self, culprit, edits):
        """Run the recipe as an agent would."""
        copy = await self.workspaces.open("peer-1", Change(self.start.oid, self._files(edits)))
        try:
            return await copy.run(f"bash {await copy.keep_text(self.oracle.recipe(culprit))}", 60, 10_000)
        finally:
            await copy.remove()


@asynccontextmanager
async def job_in(top, files=FILES, subfolder="", settings=(), **table):
    for name in ("repo", "run"):
        (top / name).mkdir(exist_ok=True)
    async with bench_in(top / "run") as bench:
        yield Job(top, bench, files, subfolder, {"oracle": TABLE | table, **dict(settings)})


def bisect(top, edits, most=5, **more):
    async def go():
        async with job_in(top, **more) as job:
            return await job.oracle.bisect(job.tree(edits), most)

    return asyncio.run(go())


def blamed(found):
    assert found.problem == ""
    return [culprit.parts for culprit in found.culprits]


def c_program():
    """50 files. A value is right unless `alone` is set in its file, or `paired` is set in two."""
    body = "extern int paired;\nint f{0}(void) {{ paired += 0 /*paired*/; return {0} + 0 /*alone*/; }}\n"
    files = {f"parts/f{number:02}.c": body.format(number) for number in range(1, 50)}
    calls = "".join(f"  int f{number}(void); sum += f{number}();\n" for number in range(1, 50))
    end = '  printf("sum %d\\n", sum + paired / 2);\n  return sum + paired / 2 != 1225;\n'
    main = f"int printf(const char *, ...);\nint paired;\nint main(void) {{\n  int sum = 0;\n{calls}{end}}}\n"
    return files | {"parts/main.c": main}


def miscompiler(alone, paired):
    faults = {f"f{n:02}.c": "alone" for n in alone} | {f"f{n:02}.c": "paired" for n in paired}
    cases = "".join(f"parts/{name}) fault={fault};; " for name, fault in faults.items())
    return {"cc.sh": f'case $1 in {cases}esac\nsed "s|0 /\\*$fault\\*/|1|" "$1" | gcc -x c -c - -o "$2"'}


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.slow
def test_gcc_against_a_wrapper_that_miscompiles_one_file_and_a_pair(tmp_path):
    commands = {"with_oracle": "gcc -c {part} -o {out}", "test": "gcc {outs} -o whole && ./whole"}
    found = bisect(tmp_path, miscompiler([17], [8, 41]), files=c_program(), **commands)
    assert blamed(found) == [("parts/f17.c",), ("parts/f08.c", "parts/f41.c")]
    assert {culprit.output for culprit in found.culprits} == {"The test exits with 1.\nsum 1226"}
    assert found.trials == 32  # As docs/internals/measurements.md says.


def test_a_right_candidate_takes_one_trial(tmp_path):
    found = bisect(tmp_path, compiler())
    assert (blamed(found), found.trials) == ([], 1)


def test_parts_that_cannot_be_built_need_no_search(tmp_path):
    faults = compiler(a="seq 100000; echo no such type; exit 3", c="true", d="sleep 99")
    found = bisect(tmp_path, faults, timeout=1)
    assert (blamed(found), found.trials) == ([("parts/a",), ("parts/c",), ("parts/d",)], 1)
    refused, silent, hung = (culprit.output for culprit in found.culprits)
    assert "exits with 3" in refused
    assert refused.endswith("no such type")
    assert len(refused) < 3300
    assert "/output/" not in refused
    assert "wrote no file" in silent
    assert "time limit" in hung


def test_a_candidate_that_builds_nothing_stops_at_most(tmp_path):
    found = bisect(tmp_path, {"cc.sh": "exit 1"}, most=2)
    assert (blamed(found), found.trials) == ([("parts/a",), ("parts/b",)], 0)


def test_a_candidate_that_does_not_build_is_a_problem(tmp_path):
    found = bisect(tmp_path, compiler(), build="echo syntax error; exit 2")
    assert (found.culprits, found.problem) == ([], "the candidate's own build exits with 2.\nsyntax error")


def test_a_mix_that_hangs_fails(tmp_path):
    found = bisect(tmp_path, compiler(a=WRONG), 1, parts="parts/a", test="grep good {outs} || sleep 99", timeout=0.5)
    assert blamed(found) == [("parts/a",)]
    assert "time limit" in found.culprits[0].output


def test_a_flaky_test_blames_nobody(tmp_path):
    found = bisect(tmp_path, compiler(), test=": {outs}; echo >>count; [ $(wc -l <count) != 2 ]")
    assert found.culprits == []
    assert "flaky" in found.problem


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_odd_names_in_a_subfolder_stay_text(tmp_path, sandbox):
    names = ["-rf.p", "a b/$(exit 1) 'c\" *.p", "line\nbreak é.p", "{out}.p"]
    files = dict.fromkeys(names, "good") | {"whole.sh": FILES["whole.sh"], "skip.p": ""}
    table = {
        "parts": ["*.p", "!./skip.p"],
        "with_oracle": """cp '{part}' "{out}.tmp" && mv {out}.tmp "{out}" """,
        "with_candidate": "case {part} in a*) echo bad;; *) cat {part};; esac >{out}",
    }

    async def go():
        async with job_in(tmp_path, files, "sub dir", {"sandbox": sandbox}, **table) as job:
            assert job.oracle.parts == {f"sub dir/{name}" for name in names}
            found = await job.oracle.bisect(job.start.tree, 5)
            assert blamed(found) == [(names[1],)]
            assert f"{names[1]}.o" in (await job.follow(found.culprits[0], {})).output

    asyncio.run(go())


def test_edits_to_the_parts_and_the_test_change_nothing(tmp_path):
    edits = {"whole.sh": "true", "parts/a": "bad", "parts/b": None, "parts/c": None, "parts/c/x": "", "parts/new": ""}
    assert blamed(bisect(tmp_path, compiler(b=WRONG) | edits)) == [("parts/b",)]


def test_the_candidate_cannot_reuse_the_oracles_outputs(tmp_path):
    faults = compiler(
        a='cat $(find "$TMPDIR" . -name e.o) </dev/null >"$2"',
        b='ln -s "$PWD/$1" "$2"',
        d='cp "$1" "$2"; ln -sf "$PWD/parts/c" "${2%d.o}c.o"',
    )
    assert sorted(blamed(bisect(tmp_path, faults))) == [("parts/a",), ("parts/b",), ("parts/c",)]


def test_the_recipe_fails_until_its_own_culprit_is_mended(tmp_path):
    async def go():
        async with job_in(tmp_path, build="cp cc.sh built.sh", with_candidate="bash built.sh {part} {out}") as job:
            faults = compiler(b=WRONG, d="echo cannot; exit 4")
            unbuilt, wrong = (await job.oracle.bisect(job.tree(faults), 5)).culprits
            ended = await job.follow(unbuilt, faults)
            assert (ended.code, ended.output) == (4, "cannot\n")
            ended = await job.follow(wrong, faults)
            assert (ended.code, ended.output.split("/")[-1]) == (1, "b.o\n")
            assert (await job.follow(wrong, compiler(d=WRONG))).code == 0

    asyncio.run(go())


def test_results_are_kept_by_tree_and_settings_across_a_resume(tmp_path):
    faults = compiler(b=WRONG, d=WRONG)

    async def go():
        async with job_in(tmp_path) as job:
            tree = job.tree(faults)
            assert job.oracle.known(tree) is None
            both = asyncio.gather(job.oracle.bisect(tree, 1), job.oracle.bisect(tree, 1))
            await asyncio.sleep(0)
            assert job.oracle.busy == 2
            assert [blamed(found) for found in await both] == [[("parts/b",)]] * 2
            assert blamed(await job.oracle.bisect(tree, 3)) == [("parts/b",), ("parts/d",)]
            assert job.oracle.busy == 0
        async with job_in(tmp_path) as job:
            assert blamed(job.oracle.known(tree)) == [("parts/b",), ("parts/d",)]
            assert [len((await job.oracle.bisect(tree, most)).culprits) for most in (1, 9)] == [1, 2]
            assert len(list(job.bench.journal.events(Bisected))) == 2
            assert job.oracle.known(job.start.tree) is None
        async with job_in(tmp_path, timeout=7) as job:
            assert job.oracle.known(tree) is None

    asyncio.run(go())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"with_oracle": "[ {part} != parts/c ] && : >{out}"}, "the oracle cannot build parts/c"),
        ({"test": "no-such-linker {outs}"}, "no-such-linker: command not found"),
        ({"settings": {"setup": "exit 9"}}, "the setup command exits with 9"),
        ({"parts": ["parts/*", "prats/*"]}, r"'prats/\*' of oracle.parts matches no file"),
        ({"parts": ["parts/*", "!parts/*"]}, "matches 0 files"),
        ({"parts": "*"}, "matches 7 files. Make it match from 1 to 6"),
    ],
)
def test_an_unsound_job_is_refused(tmp_path, monkeypatch, table, message):
    monkeypatch.setattr(oracle_module, "MOST_PARTS", 6)

    async def go():
        async with job_in(tmp_path, **table) as job:
            await job.oracle.require_sound()

    with pytest.raises(UsageError, match=message):
        asyncio.run(go())


@pytest.mark.parametrize("key", TABLE)
def test_an_incomplete_table_is_refused_but_may_be_one_layer(key):
    data = {"oracle": {name: value for name, value in TABLE.items() if name != key}}
    assert layer_errors(Config, data) == []
    with pytest.raises(UsageError, match=f"oracle.{key} is missing"):
        validate(Config, data, "")


@pytest.mark.parametrize(
    ("key", "command"), [("with_oracle", "cc {part} -o ${out}"), ("test", "cc {out}"), ("build", "make {part}")]
)
def test_wrong_placeholders_are_refused(key, command):
    with pytest.raises(UsageError, match=f"oracle.{key} cannot be .*placeholder"):
        validate(Config, {"oracle": TABLE | {key: command}}, "")


def test_a_run_with_an_unsound_oracle_spends_nothing(project):
    project.commit(FILES)
    asked = []
    with pytest.raises(UsageError, match="all the oracle's does not pass"):
        project.run(worker=asked.append, oracle=TABLE | {"test": "grep bad {outs}"})
    assert asked == []
