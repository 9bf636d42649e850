"""Keeping the start of a conversation's requests the same, whatever a resume changes.

A provider ties its cache, and the signatures on a model's thinking, to the system prompt and the tools.
"""

from shoal.agents.role_setup import RoleSetup
from shoal.core.hub import Hub

_STORED = "system/"


async def store_system(hub: Hub, role_setup: RoleSetup) -> None:
    """Journal a role's system prompt, once for all its agents."""
    await hub.steps.decide(_STORED + role_setup.prefix.system, role_setup.system)


async def stored_system(hub: Hub, digest: str) -> str:
    return str(await hub.steps.recall(_STORED + digest) or "")


def change_notice(role_setup: RoleSetup, before: str) -> str:
    """The message that brings an agent which was told `before` up to date."""
    old, new = (dict.fromkeys(filter(str.strip, text.splitlines())) for text in (before, role_setup.system))
    added = [line for line in new if line not in old] if before else []
    return role_setup.templates.render(
        "instructions-changed", removed=[line for line in old if line not in new], added=added
    )
