"""What a project requires, whether that is installed, and how to install it."""
