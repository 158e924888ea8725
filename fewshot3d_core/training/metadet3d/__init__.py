"""Training tasks and the evaluation protocol of Meta-Det3D."""
