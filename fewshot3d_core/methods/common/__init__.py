"""Layers and algorithms that more than one method uses."""
