"""Reading and checking requests and replies in each provider's own format."""
