"""The user's package registries, as their own tools are configured. Nothing in a repository has a say."""
