"""The providers and their clients.

A provider that speaks one of the `wire_formats` and takes a key is added as a row of `PROVIDERS` in `table.py`.
A cloud also needs its address in `table.serving`, credentials in `sign_in.py`, a case in its format's client
(`claude.py`, `openai.py` or `gemini.py`), and its name in `config/trust.py` if it needs no key.
"""
