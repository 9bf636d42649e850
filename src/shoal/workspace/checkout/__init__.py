"""A workspace's files on disk, and finding what changed in them."""
