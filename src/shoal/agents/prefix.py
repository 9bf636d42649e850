"""Keeping the start of a conversation's requests the same, whatever a resume changes.

A provider ties its cache, and the signatures on a model's thinking, to the system prompt and the tools.
"""

from shoal.agents.kit import Kit
from shoal.core.protocols import Hub

_STORED = "system/"


async def store_system(hub: Hub, kit: Kit) -> None:
    """Journal a role's system prompt, once for all its agents."""
    await hub.decide(_STORED + kit.prefix.system, kit.system)


async def stored_system(hub: Hub, digest: str) -> str:
    return str(await hub.recall(_STORED + digest) or "")


def change_notice(kit: Kit, before: str) -> str:
    """The message that brings an agent which was told `before` up to date."""
    old, new = (dict.fromkeys(filter(str.strip, text.splitlines())) for text in (before, kit.system))
    added = [line for line in new if line not in old] if before else []
    return kit.templates.render("instructions-changed", removed=[line for line in old if line not in new], added=added)
