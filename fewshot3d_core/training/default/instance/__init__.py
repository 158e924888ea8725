"""Training of the instance branch, on scenes that are rendered as they are needed."""
