"""An open model that runs in Shoal's own process."""
