"""Running commands in confinement."""
