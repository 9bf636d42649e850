"""The way of a change to the trunk."""
