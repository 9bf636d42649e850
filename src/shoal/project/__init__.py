"""What Shoal can tell about a project from the user's checkout. Nothing here runs the project's code."""
