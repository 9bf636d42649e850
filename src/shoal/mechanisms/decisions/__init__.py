"""Design decisions that are recorded once and bind every agent."""
