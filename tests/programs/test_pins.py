from pathlib import Path

from shoal.programs.drivers.program import KNOWN


def test_the_versions_that_are_called_tested_are_those_that_the_tests_install():
    lines = (Path(__file__).parents[2] / "scripts/programs.txt").read_text().splitlines()
    tested = {name: f"{driver.package}@{driver.tested[-1]}" for name, driver in KNOWN.items()}
    assert dict(map(str.split, lines)) == tested
