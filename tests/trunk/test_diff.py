import random

from shoal.git.diff import changed_runs, diff_for_model, unified


def test_changed_runs_turn_the_old_lines_into_the_new():
    rng = random.Random(0)
    for _ in range(500):
        old, new = (
            rng.choices(["a\n", "b\n", "\0\n", "\udcff\r\n"], k=rng.randrange(8)) + ["end"] * rng.randrange(2)
            for _ in range(2)
        )
        patched = list(old)
        for start, end, lines in reversed(list(changed_runs(old, new))):
            patched[start:end] = lines
        assert patched == new


def test_emptied_files_and_missing_last_newlines_are_shown_plainly():
    assert diff_for_model("f", "a\r\nb", "") == "--- f\n@@ line 1\n-a\n-b"
    assert diff_for_model("f", "", "") == "--- f (not text)"
    assert unified(["a", "b"], ["a", "c"]) == ["@@ -1,2 +1,2 @@", " a", "-b", "+c"]
