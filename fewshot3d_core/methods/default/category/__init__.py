"""The category branch: image features, prototypes, label propagation, guided voting and box regression."""
