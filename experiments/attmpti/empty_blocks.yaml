# Fine-tunes the attmpti preset on episodes in which half of the query blocks contain none of the episode's classes.
#   fewshot3d train experiments/attmpti/empty_blocks.yaml variables.root=ROOMS --only 1-shot --export tuned.safetensors
extends: rooms.yaml

weights: attmpti

variables.task: {kind: episodic, data: $data, augmentation: $augmentation, temperature: 2}

phases:
  pretraining: null
  warmup: null
  episodic: null
  empty_sparse:
    model: $sparse_model
    task: {extends: $task, ways: 4, empty_queries: 4, validation_episodes: 5}
    steps: 400
    learning_rate: 0.0005
    learning_rates: {encoder.backbone: 0.0001}
    warmup: 0.02
    cosine: true
    max_gradient_norm: 1
    validations: 1
  empty:
    model: {preset: attmpti, encoder: {attention_dropout: 0}}
    task: {extends: $task, empty_queries: 2, validation_episodes: 2}
    steps: 25
    learning_rate: 0.0002
    learning_rates: {encoder.backbone: 0.00005}
    cosine: true
    max_gradient_norm: 1
    validations: 1

trainer: {precision: float32}
