"""Converts a user's prompt to the points and the box of one object."""
