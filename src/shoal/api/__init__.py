"""Starting, resuming, continuing, merging and reading runs. The command line, the lab and MCP come through here too."""
