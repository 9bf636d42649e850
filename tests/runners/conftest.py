import pytest

from tests.runners.checks import Checks


@pytest.fixture
def checks(tmp_path):
    return Checks(tmp_path)
