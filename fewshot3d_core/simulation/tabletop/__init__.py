"""Procedural scenes of small objects, ray-traced in PyTorch on any device, for training the instance branch."""
