"""A run's result, arranged by task for whoever has to review it. Data only: views are drawn elsewhere."""
