import pytest

from tests.support.toolchains import require

pytestmark = pytest.mark.toolchain

MODULE = {
    "go.mod": "module m\ngo 1.21\n",
    "p/p.go": "package p\nfunc Two() int { return 2 }\n",
    "p/p_test.go": """package p
import ("flag"; "fmt"; "testing")
var _ = flag.Bool("own", false, "")
func TestTwo(t *testing.T) { t.Run("sub", func(t *testing.T) { t.Parallel(); fmt.Print("no end of line") }) }
func ExampleTwo() {
    fmt.Println(Two())
    // Output: 2
}
func BenchmarkTwo(b *testing.B) { Two() }
""",
    "untested/u.go": "package untested\n",
    "idle/idle_test.go": 'package idle\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { os.Exit(0) }\n',
}


@pytest.fixture(autouse=True)
def go(checks, monkeypatch, tmp_path_factory):
    require(monkeypatch, "go")
    # Without a sandbox the checks can share a build cache, and so compile the standard library once.
    monkeypatch.setenv("GOCACHE", str(tmp_path_factory.getbasetemp() / "go-cache"))
    checks.settings = {"sandbox": "none", "env": ["GOCACHE"]}


@pytest.mark.parametrize(
    "command",
    [
        "go test ./...",
        "go test -v ./... >log && grep -q '^=== RUN   TestTwo' log",
        "go vet ./... && go test ./... --v=true -count=2 -shuffle=on -failfast -short",
        "GOFLAGS='-v -mod=mod' go test -timeout 30s -p 1 -parallel 2 -tags extra ./...",
        "go test -v=false -cpu 1,2 -run 'Two' -skip Other ./...",
        "go test -test.v -bench . -benchtime 1x -benchmem ./p",
        "go test -cover -coverprofile=c.out -covermode=atomic ./p && go tool cover -func c.out | grep -q 100",
        "CC=gcc CGO_ENABLED=1 go test -race -v ./p",
        "go test -json -x ./... >log && ! grep -v '^{' log",
        "go test -list . ./... && go test -n ./p && go test -c ./p && go -C p test -v -args -own",
        "go test -exec env ./p",
    ],
)
def test_everyday_commands(checks, command):
    results = checks.passes(MODULE, command)
    assert results.passing == {"m/p::TestTwo", "m/p::TestTwo/sub", "m/p::ExampleTwo"}
    assert "m/idle" not in results.loaded


def test_a_go_that_a_test_starts_is_the_real_one(checks):
    outer = """package m
import ("os/exec"; "strings"; "testing")
func TestOuter(t *testing.T) {
    command := exec.Command("go", "test", "./testdata")
    printed, err := command.Output()
    if err == nil || strings.Contains(command.Path, "shoal-runners") { t.Fatal(command.Path, string(printed)) }
}
"""
    inner = 'package inner\nimport "testing"\nfunc TestInner(t *testing.T) { t.Fail() }\n'
    files = {"go.mod": MODULE["go.mod"], "m_test.go": outer, "testdata/inner_test.go": inner}
    assert checks.passes(files, "go test ./...").passing == {"m::TestOuter"}
