"""Training tasks of the default method."""
