# The weights of the attmpti preset, trained on one CPU core on the base classes of the rooms frames.
#   fewshot3d train experiments/attmpti/rooms.yaml variables.root=ROOMS --only 1-shot --export attmpti.safetensors
variables:
  root: ???
  data:
    kind: frames
    root: $root
    split: [train, fit]
    stride: 2
    novel_classes: [bed, table, night_stand, toilet, lamp, television, sink, refrigerator, pillow, bag]
  augmentation: {colorless: 0.15}
  # A quarter of the points, neighbours and prototypes: the same receptive field in metres at a lower cost.
  sparse_model:
    preset: attmpti
    encoder: {block_points: 512, backbone: {neighbours: 5}, attention_dropout: 0}
    segmenter: {prototypes: 25, neighbours: 50}

model: {preset: attmpti}

phases:
  pretraining:
    part: encoder.backbone
    model: $sparse_model
    task: {kind: pretraining, data: $data, augmentation: $augmentation, block_points: 512, batch: 16, balanced: true}
    steps: 3500
    learning_rate: 0.003
    warmup: 0.02
    cosine: true
    validations: 4
  # In a run this short, ProtoNet's loss trains the embedding better than that of label propagation.
  warmup:
    model: {extends: $sparse_model, segmenter: {kind: protonet}}
    task: {kind: episodic, data: $data, augmentation: $augmentation, ways: 6, temperature: 20, validation_episodes: 20}
    steps: 1200
    learning_rate: 0.004
    learning_rates: {encoder.backbone: 0.001}
    warmup: 0.02
    cosine: true
    max_gradient_norm: 1
    validations: 1
  episodic:
    model: {preset: attmpti, encoder: {attention_dropout: 0}}
    task: {kind: episodic, data: $data, augmentation: $augmentation, temperature: 2, validation_episodes: 10}
    steps: 100
    learning_rate: 0.0002
    learning_rates: {encoder.backbone: 0.00005}
    cosine: true
    max_gradient_norm: 1
    validations: 1

evaluation: {kind: episodes, data: {extends: $data, split: dev}, episodes: 3}

table.columns.shots:
  1-shot: {evaluation.shots: 1}
  5-shot: {evaluation.shots: 5}
table.figures: [mIoU]

trainer: {precision: bfloat16}
output: runs/attmpti
