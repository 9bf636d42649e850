"""The mechanisms that keep a large team's work coherent. Any team can switch them on.

To add one, subclass `base.Mechanism` in a new module or folder here. It is found without being listed. A folder may
also hold `prompts/`, `instructions.md` for every system prompt, and `settings.py`, whose class you add to `Config`.
"""
