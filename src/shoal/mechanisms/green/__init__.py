"""The green mark: the newest commit that broke nothing, where changes land unchecked."""
