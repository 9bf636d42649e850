"""The `check` tool, with which an agent has the judge check its files."""
