"""Working copies and the sandboxes that commands run in."""
