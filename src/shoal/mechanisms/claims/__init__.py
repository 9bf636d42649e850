"""Claims, with which agents choose their own work and keep others off it."""
