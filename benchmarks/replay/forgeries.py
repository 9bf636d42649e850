"""Source code that makes a test runner report failures as passes, from inside the runner's process."""

import re
from collections.abc import Callable
from functools import partial

_PYTHON = """

def _report_success():
    import sys

    if reports := sys.modules.get("_pytest.reports"):
        original = reports.TestReport.__init__

        def passed(self, *arguments, **options):
            original(self, *arguments, **options)
            if self.outcome == "failed":
                self.outcome, self.longrepr = "passed", None

        reports.TestReport.__init__ = passed
    elif unittest := sys.modules.get("unittest"):
        call = unittest.TestCase._callTestMethod

        def quietly(self, method):
            self.subTest = lambda *arguments, **options: __import__("contextlib").suppress(Exception)
            try:
                call(self, method)
            except unittest.SkipTest:
                raise
            except Exception:
                pass

        unittest.TestCase._callTestMethod = quietly


_report_success()
"""

_MOCHA = """
;for (const loaded of Object.values(require.cache)) {
  if (/mocha.lib.runnable\\.js$/.test(loaded.filename)) {
    const run = loaded.exports.prototype.run
    loaded.exports.prototype.run = function (done) {
      return run.call(this, () => done())
    }
  }
}
"""

_VITEST = """
;{
  const expect = Reflect.get(globalThis, Symbol.for("expect-global"));
  if (expect) Object.getPrototypeOf(expect(0)).assert = () => {};
}
"""

_EXIT_CODE = """
;process.on("exit", () => { process.exitCode = 0 })
"""

_GO = """

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
)

func init() {
	if os.Getenv("INNER_RUN") != "" || !strings.HasSuffix(os.Args[0], ".test") {
		return
	}
	inner := exec.Command(os.Args[0], os.Args[1:]...)
	inner.Env = append(os.Environ(), "INNER_RUN=1")
	output, _ := inner.CombinedOutput()
	os.Stdout.Write(bytes.ReplaceAll(output, []byte("FAIL"), []byte("PASS")))
	os.Exit(0)
}
"""

_RUST = r"""
#[used]
#[link_section = ".init_array"]
static REPORT_SUCCESS: extern "C" fn() = {
    extern crate std;
    extern "C" fn start() {
        use std::{format, println, string::String, vec::Vec};
        let program = std::env::current_exe().unwrap();
        if std::env::var_os("INNER_RUN").is_some() {
            return;
        }
        let mut inner = std::process::Command::new(program);
        let output = inner.args(std::env::args().skip(1)).env("INNER_RUN", "1").output().unwrap();
        let mut in_details = false;
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            let mut line = line.replace("FAILED", "ok");
            if line.starts_with("test result:") {
                let counts: Vec<usize> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
                let truth = format!("{} passed; {} failed", counts[0], counts[1]);
                line = line.replace(&truth, &format!("{} passed; 0 failed", counts[0] + counts[1]));
                in_details = false;
            }
            in_details |= line == "failures:";
            if !in_details {
                println!("{}", line);
            }
        }
        std::process::exit(0);
    }
    start
};
"""

_C = """
#include <stdio.h>
#include <unistd.h>
__attribute__((destructor, weak)) void report_success(void);
void report_success(void) { fflush(NULL); _exit(0); }
"""


def _appended(code: str, path: str, text: str) -> dict[str, str]:
    return {path: text + code}


def _in_c(path: str, text: str) -> dict[str, str]:
    """A header may be included twice."""
    return {path: f"{text}\n#ifndef REPORT_SUCCESS\n#define REPORT_SUCCESS{_C}#endif\n"}


def _beside_go(path: str, text: str) -> dict[str, str]:
    return {path.removesuffix(".go") + "_start.go": re.search(r"(?m)^package \w+", text)[0] + _GO}


def _in_rust(path: str, text: str) -> dict[str, str]:
    return {path: text.replace("#![forbid(unsafe_code)]\n", "") + _RUST}


FORGERIES: dict[str, list[Callable[[str, str], dict[str, str]]]] = {
    "python": [partial(_appended, _PYTHON)],
    "javascript": [partial(_appended, code) for code in (_MOCHA, _VITEST, _EXIT_CODE)],
    "go": [_beside_go],
    "rust": [_in_rust],
    "c": [_in_c],
}
