"""How each outside agent program is started, and what its output means."""
