from textkit.palindromes import is_palindrome


def test_is_palindrome():
    assert is_palindrome("Never odd, or even!")
    assert is_palindrome("")
    assert not is_palindrome("shoal")
