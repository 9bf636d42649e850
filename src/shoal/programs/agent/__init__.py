"""An agent that an outside program plays."""
