"""Starting a command, holding it to its limits, and ending all that it started."""
