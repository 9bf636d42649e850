"""The classes of the settings."""
