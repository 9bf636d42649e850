import asyncio
import json
import logging
from collections.abc import Mapping
from pathlib import Path

from mcp import types

from shoal.agents.context.window import BYTES_A_TOKEN
from shoal.agents.tools.mcp.connection import Connection
from shoal.agents.tools.mcp.tools import ServerTool, as_tool, tool_name
from shoal.agents.tools.mcp.transports import Variables, transport_for
from shoal.config.loading.validation import did_you_mean, dotted
from shoal.config.schema.programs import McpConfig
from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.models.catalog import key_variables
from shoal.run.plan import Plan

_MOST_TOOLS = 100
_FEWER = "List those that it needs, as tools = [...] under [mcp.NAME]."


class McpServers:
    """One session's MCP servers, and which roles get their tools."""

    def __init__(self, plan: Plan, environ: Mapping[str, str], folder: Path) -> None:
        """A server that no role of this run uses is neither checked nor started."""
        self._plan = plan
        self.roles = {name: self._roles_of(name, config) for name, config in sorted(plan.config.mcp.items())}
        key_names = key_variables(plan.config, plan.models.values())
        variables = Variables(environ, key_names, {model.key for model in plan.models.values() if model.key})
        self._connections: dict[str, Connection] = {}
        for name in filter(self.roles.get, self.roles):
            config, own = plan.config.mcp[name], folder / tool_name(name, "files").removesuffix("__files")
            transport = transport_for(dotted(("mcp", name)), config, variables, own)
            self._connections[name] = Connection(name, transport, config.timeout)
        self._quiet = logging.NullHandler()

    async def start(self) -> None:
        """Connect, and add the tools to the plan."""
        # Otherwise the library prints a traceback for each line of a server's that is not a message.
        logging.getLogger("mcp").addHandler(self._quiet)
        starts = await asyncio.gather(*(each.start() for each in self._connections.values()), return_exceptions=True)
        by_role: dict[str, list[ServerTool]] = {}
        for name, offered in zip(self._connections, starts, strict=True):
            if isinstance(offered, BaseException):
                raise offered
            tools = [as_tool(name, tool, self._connections[name]) for tool in self._chosen(name, offered)]
            for role in self.roles[name]:
                by_role.setdefault(role, []).extend(tools)
        for role, tools in by_role.items():
            self._require_room(role, tools)
            self._plan.equip(role, tools)

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._connections.values()))
        logging.getLogger("mcp").removeHandler(self._quiet)

    def _roles_of(self, name: str, config: McpConfig) -> list[str]:
        plan, where = self._plan, dotted(("mcp", name, "roles"))
        able = [role for role in plan.roles_in_use if plan.models[role].mode == "tools"]
        if config.roles is None:
            return able
        named = [role.strip().lower() for role in config.roles]
        for role in named:
            # One config serves every team, so another team's role is no mistake.
            if role not in (*plan.roles, *plan.team._other_roles):
                hint = f"{did_you_mean(role, plan.roles)} This team's are {listed(plan.roles_in_use, 20)}."
                raise UsageError(f'{where} names "{one_line(role, 40)}", which is no role.', hint.strip())
            if role in plan.roles_in_use and role not in able:
                raise UsageError(
                    f"{where} names {role}, whose model {plan.models[role].id} does not call tools.",
                    'Give the role a model with mode = "tools", or take it out.',
                )
        return [role for role in able if role in named]

    def _chosen(self, name: str, offered: list[types.Tool]) -> list[types.Tool]:
        """The tools to offer. They are sorted, so that a provider's cache still hits after a resume."""
        tools, named = {tool.name: tool for tool in offered}, self._plan.config.mcp[name].tools
        wanted = sorted(tools if named is None else {tool.strip() for tool in named})
        for tool in wanted:
            if tool not in tools:
                raise UsageError(
                    f'{dotted(("mcp", name, "tools"))} names "{one_line(tool, 60)}", which the server does not have.',
                    f"It has {one_line(listed(sorted(tools), 40), 1000) or 'none'}.",
                )
        return [tools[tool] for tool in wanted]

    def _require_room(self, role: str, tools: list[ServerTool]) -> None:
        if len(tools) > _MOST_TOOLS:
            raise UsageError(f"MCP servers give {role} {len(tools):,} tools, and the limit is {_MOST_TOOLS}.", _FEWER)
        tokens = len(json.dumps([(tool.description, tool.parameters) for tool in tools])) // BYTES_A_TOKEN
        model = self._plan.models[role]
        if tokens > (model.context - model.max_output) // 2:
            raise UsageError(
                f"The MCP tools of {role} take about {tokens:,} tokens, over half the window of {model.id}.", _FEWER
            )
