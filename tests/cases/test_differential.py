"""Differential cases, with shell scripts as both programs."""

import asyncio

import pytest

from shoal.config.schema.judging import CasesConfig
from shoal.core.errors import UsageError
from shoal.core.work import EXECUTABLE
from shoal.judge.cases import differential
from shoal.judge.cases.differential import DifferentialCases
from shoal.judge.cases.differential_file import read_cases
from shoal.judge.cases.normalisers import normalised
from shoal.judge.cases.program import CaseProgram
from shoal.workspace.case_runner import FileState, Inputs, Observation
from tests.support.references import install, site_with

# A case's first argument is a script for the reference, and its second one, if it has one, is for the candidate.
ORIGINAL = '#!/bin/bash\neval "$1"\n'
CANDIDATE = b'#!/bin/bash\neval "${2-$1}"\n'


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setattr(differential, "_SECONDS_BETWEEN_TRIES", 0)

    def run(text, then=None, original=ORIGINAL, **settings):
        async def main():
            async with site_with(tmp_path / "my site", install(tmp_path / "bin", "tool", original)) as site:
                config = CasesConfig(**{"program": "./mine"} | settings)
                cases = DifferentialCases(config, {"a.toml": text.encode(), "notes.md": b"no case"}, site.reference)
                copy = await site.open({"mine": (EXECUTABLE, CANDIDATE)}, owner="")
                found = await cases.run(copy, cases.names)
                if then:
                    await then(site, cases, copy)
                return found

        return asyncio.run(main())

    return run


def table(scripts):
    return "files = { old = 'x' }\n" + "".join(f"case.{name}.args = {list(pair)!r}\n" for name, pair in scripts.items())


def test_each_kind_of_difference_has_its_reason(judge):
    cases = {
        "code": ("exit 3", "echo oops >&2", "exit code: expected 3, got 0 with 'oops'"),
        "out": ("seq 3", "seq 1; echo 5", r"stdout, line 2: expected '2\n', got '5\n'"),
        "short": ("seq 2", "seq 1", r"stdout, line 2: expected '2\n', got nothing more"),
        "spaces": ('echo "a  b"', "echo a b", r"stdout, line 1: expected 'a␣␣b\n', got 'a b\n'"),
        "err": ("echo a >&2", ":", r"stderr, line 1: expected 'a\n', got nothing"),
        "made": ("touch new", ":", "'new': expected a new file, got no change"),
        "extra": (":", "mkdir new", "'new': expected no change, got a new folder"),
        "edited": ("echo a >old", "echo b >old", r"file 'old', line 1: expected 'a\n', got 'b\n'"),
        "gone": ("rm old", "echo >old", "'old': expected a deletion, got a changed file"),
        "mode": ("chmod 0 old", "chmod 600 old", "mode of 'old': expected 000, got 600"),
        "link": ("cp old new", "ln -s old new", "'new': expected a new file, got a new symlink"),
        "fifo": (":", "mkfifo new", "'new': expected no change, got a new special file"),
        "flood": (":", "yes", "the program printed more than its limit of 4 MB"),
        "big": (":", "truncate -s 1G new", "the program left more than 1,000 files, or 4 MB of them"),
    }
    same = {"same": ("pwd; ls -lA --full-time . $TMPDIR; echo a >/dev/stderr; rm old; mkdir d; kill -ABRT $$",)}
    results, log = judge(table({name: case[:2] for name, case in cases.items()} | same))

    assert results.failing == {f"a.toml::{name}": case[2] for name, case in cases.items()}
    assert results.passing == {"a.toml::same"}
    assert "  command: reference 'seq 3' 'seq 1; echo 5'\n  input files: old\n  expected stdout:\n    | 1\n" in log


def test_inputs_reach_the_program_and_nothing_of_them_stays(judge, tmp_path):
    text = f"""
        [case.inputs]
        args = ['cat - d/f; echo $WORD', 'echo wrong; cat - d/f; echo $WORD']
        stdin = "{"private " * 20_000}"
        files = {{ "d/f" = {{ hex = "ff 00" }} }}
        env = {{ WORD = "a $b" }}
    """

    async def look(site, cases, copy):
        await copy.remove()
        assert [path for path in tmp_path.rglob("*") if path.is_file() and b"private" in path.read_bytes()] == []
        assert "WORD" in site.reference.variables

    _, log = judge(text, look)
    assert log.count("private \\xff\\x00a $b") == 2


def test_the_reference_runs_only_at_first_and_only_wanted_cases_are_judged(judge):
    async def again(site, cases, copy):
        await site.reference.close()
        results, _ = await cases.run(copy, {"a.toml::two"})
        assert (results.passing, results.failing) == ({"a.toml::two"}, {})

    judge(table({"one": ("echo 1", ":"), "two": ("echo 2",)}), again)


@pytest.mark.parametrize("program", ["bash mine", "A=b ./mine", '"$PWD/mine"'])
def test_the_program_is_found_from_the_cases_folder_and_its_name_is_normalised(judge, program):
    text = table({"name": ("echo tool: bad; echo Usage: tool", 'echo "$0: bad"; echo "Usage: ${0##*/}"')})
    assert judge(text, program=program, normalise="Program Name")[0].failing == {}


def test_a_slow_program_fails(judge):
    results, _ = judge(table({"slow": (":", "sleep 60")}), timeout=1)
    assert results.failing == {"a.toml::slow": "the program ran past its 1 s time limit"}


@pytest.mark.parametrize(
    ("script", "cause"),
    [("date +%T.%N", "disagrees with itself in 1 case.*a.toml::odd"), ("yes", "a.toml::odd, the reference program")],
)
def test_a_case_that_nobody_could_pass_is_reported(judge, script, cause):
    with pytest.raises(UsageError, match=cause):
        judge(table({"fine": (":",), "odd": (script,)}))


def test_a_normaliser_steadies_a_case(judge):
    text = table({"odd": ("date +%T.%N; mktemp",)}) + "case.odd.normalise = ['timestamps', 'temp-paths']"
    assert judge(text)[0].passing == {"a.toml::odd"}


def test_a_reference_that_does_not_start_is_reported(judge):
    with pytest.raises(UsageError, match="does not start in the sandbox"):
        judge(table({"one": (":",)}), original="#!/no/such/interpreter\n")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("line-ends", b"a\r\nb\r", b"a\nb\r"),
        ("trailing-space", b" a \t\n\nb \n\n", b" a\n\nb"),
        ("sorted-lines", b"b\na\n", b"a\nb\n"),
        (
            "program-name",
            b"my.py: try 'my.py -h', not amy.py or my.py.bak",
            b"od: try 'od -h', not amy.py or my.py.bak",
        ),
        ("temp-paths", b"/shoal/tmp/a.1: /tmp/b/c src/tmp/d", b"<temp>: <temp> src/tmp/d"),
        ("timestamps", b"2024-01-02T03:04:05.6Z, Tue Jan  2 03:04:05 UTC 2024, 12:30", b"<time>, <time>, 12:30"),
    ],
)
def test_normalisers(name, before, after):
    seen = normalised(Observation(0, before, before, {"f": FileState("file", 0o644, before)}), {name}, "od", {"my.py"})
    assert (seen.stdout, seen.stderr) == (after, after)
    assert seen.changes["f"].data == (before if name == "sorted-lines" else after)


def test_normalisers_of_stderr():
    def stderr(text, name):
        return normalised(Observation(0, b"", text, {}), {name}, "od", ()).stderr

    assert stderr(b"one", "stderr-wording") == stderr(b"two", "stderr-wording") != stderr(b"", "stderr-wording")
    assert stderr(b"one", "ignore-stderr") == b""


def test_a_file_as_people_save_it():
    text = 'Normalise = "Line_Ends"\n[files]\na = "1"\n\n[case."a b"]\nARGS = "-x \'y z\'"\nstdin = """\n1\n2\n"""\n'
    for data in (text.encode(), b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()):
        ((name, case),) = read_cases("f.toml", data, frozenset({"timestamps"})).items()
        assert (name, case.inputs) == ("f.toml::a b", Inputs(("-x", "y z"), b"1\n2\n", {"a": b"1"}, {}))
        assert case.normalisers == {"line-ends", "timestamps"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no case"),
        ("[[case]]", r"\[case.my-name\]"),
        ("[case.a]\n[case.a]", "not valid TOML"),
        ("case.a.arg = 'x'", "Did you mean args"),
        ("case.a.args = '\"x'", "no closing quotation"),
        ("case.a.args = '-t\u00a0x1'", "unusual space U.00A0"),
        ("case.a.normalise = 'timestamp'", "case.a.normalise names 'timestamp'.*Did you mean timestamps"),
        ("case.a.stdin = { hex = 'f' }", "hexadecimal"),
        ("case.a.files = { in.txt = 'x' }", "needs quotes"),
        ("case.a.files = { '../x' = '' }", "cannot have a file named"),
        ("case.a.files = { '/x' = '' }", "cannot have a file named"),
        ("case.a.files = { x = '', 'x/y' = '' }", "both as a file and as a folder"),
        ("case.a.env = { 'A=B' = '' }", "not the name of a variable"),
    ],
)
def test_a_bad_file_is_refused(text, cause):
    with pytest.raises(UsageError, match=f"The cases in f.toml: .*{cause}"):
        read_cases("f.toml", text.encode(), frozenset())


def test_bad_settings_are_refused(judge):
    with pytest.raises(UsageError, match="none is configured"):
        DifferentialCases(CasesConfig(program="x"), {"A.TOML": b"[case.a]"}, None)
    with pytest.raises(UsageError, match="Did you mean sorted-lines"):
        DifferentialCases(CasesConfig(program="x", normalise="sort-lines"), {}, None)
    with pytest.raises(UsageError, match="one program with its arguments"):
        judge("[case.a]", program="cd src && ./mine")


def test_a_program_is_found_as_it_would_be_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(differential, "_SECONDS_BETWEEN_TRIES", 0)
    files = {"top/__main__.py": b"print('hi')", "src/inner.py": b"print('hi')"}
    programs = ("python3 -S -m top", "PYTHONPATH=/none:src python3 -S -m inner")

    async def main():
        async with site_with(tmp_path, install(tmp_path / "bin", "tool", ORIGINAL)) as site:
            copy = await site.open(files, owner="")
            for program in programs:
                cases = DifferentialCases(
                    CasesConfig(program=program), {"a.toml": b"case.a.args = ['echo hi']"}, site.reference
                )
                results, log = await cases.run(copy, cases.names)
                assert results.passing == {"a.toml::a"}, log

    asyncio.run(main())


def test_a_runner_that_could_pass_no_case_is_refused():
    for command in ("cargo run -q --", "CGO_ENABLED=0 go run .", "npm  start"):
        with pytest.raises(UsageError, match="would not find its project"):
            CaseProgram(command)
    assert "mine" in CaseProgram("cargo run --manifest-path Cargo.toml --bin mine --").aliases("/repo")
