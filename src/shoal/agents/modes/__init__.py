"""The ways to ask a model for actions: native tool calls, fenced commands and whole files."""
