from textkit.roman import to_roman


def test_to_roman():
    assert to_roman(3) == "III"
    assert to_roman(49) == "XLIX"
    assert to_roman(1994) == "MCMXCIV"
