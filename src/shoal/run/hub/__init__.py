"""The methods through which agents and teams reach shared state."""
