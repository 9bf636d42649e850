from textkit.words import count_words, initials


def test_count_words():
    assert count_words("To be or not to be") == {"to": 2, "be": 2, "or": 1, "not": 1}
    assert count_words("") == {}


def test_initials():
    assert initials("ada  king lovelace") == "AKL"
