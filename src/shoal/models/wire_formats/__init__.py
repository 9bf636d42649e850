"""Each format's requests, streams, usage and errors, for Shoal's own agents and the gateway alike."""
