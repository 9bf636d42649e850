"""The MCP client, which offers the tools of the user's servers to agents."""
