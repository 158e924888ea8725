"""The frozen DINOv2 image network and its inference back ends."""
