# The instance branch of the default preset, trained on procedural scenes alone. Real frames supply only textures.
#   fewshot3d train experiments/default/instance.yaml variables.rooms=ROOMS --export default.safetensors
# With phases.proposals=null it keeps the bundled proposal network, and a CPU is enough.
variables:
  rooms: ???
  photos: {kind: frames, root: $rooms, split: train}
  schedule: {part: instance, optimizer: adamw, warmup: 0.03, cosine: true, validations: 1}

model: {preset: default}
weights: default

phases:
  proposals:
    extends: $schedule
    task: {kind: proposals, photos: $photos, batch_size: 32}
    steps: 15000
    learning_rate: 0.002
    weight_decay: 0.03
    max_gradient_norm: 2
  quality:
    extends: $schedule
    task: {kind: proposal_quality, photos: $photos}
    steps: 1500
    learning_rate: 0.02
    weight_decay: 0.05
  matching:
    extends: $schedule
    task: {kind: matching, photos: $photos}
    steps: 1200
    learning_rate: 0.01
    learning_rates: {instance.matcher: 0.15}

output: runs/default
