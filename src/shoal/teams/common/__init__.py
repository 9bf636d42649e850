"""Policy that several teams share."""

from pathlib import Path

PROMPTS = Path(__file__).parent / "prompts"
