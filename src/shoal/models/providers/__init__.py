"""The providers and their clients. A new provider is a row in `table.py` and a case in `clients.py`."""
