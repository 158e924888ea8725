"""The method of the default preset."""
