"""The tools that every agent has, and the classes from which further tools are made."""
