"""The default sandbox, made of Linux namespaces by bubblewrap."""
