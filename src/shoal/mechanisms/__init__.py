"""The mechanisms that keep a large swarm coherent. Any team can switch them on."""
