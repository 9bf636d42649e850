"""The sandbox for Podman and Docker."""
