# The instance branch: object proposals, matched to the examples or rejected. See docs/default.md.
instance: {logit_offsets: [-2.0, 0.5]}
# The category branch: frozen DINOv2-small features, multi-prototypes, and boxes voted at the examples' scale.
encoder: {kind: lifted}
segmenter: {kind: ridge}
detector: {kind: scaled}
min_score: 0.4
