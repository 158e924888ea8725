# attMPTI's multi-prototypes and label propagation on frozen DINOv2-small features. See docs/attmpti.md.
encoder: {kind: dino, patches: 352}
segmenter: {kind: mpti, prototypes: 30, neighbours: 20, sigma: 0.4, alpha: 0.8}
detector: {kind: fitted}
