"""Config, errors, plain values, and the protocols that the layers share."""
