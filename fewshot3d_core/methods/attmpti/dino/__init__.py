"""The preset attmpti-dino: attMPTI's multi-prototypes and label propagation on frozen DINOv2 features."""
