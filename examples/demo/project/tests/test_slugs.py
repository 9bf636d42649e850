from textkit.slugs import slugify


def test_slugify():
    assert slugify("Hello, World!") == "hello-world"
    assert slugify("  Top 10 -- tips ") == "top-10-tips"
    assert slugify("?!") == ""
