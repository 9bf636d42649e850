"""The gateway, which a program takes for its provider. It checks, prices and sends on each request."""
