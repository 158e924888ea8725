# The weights of the metadet3d preset, trained on one CPU core on base classes of simulated and real rooms.
#   fewshot3d simulate experiments/simulation/rooms.yaml SIMULATION --scenes 1500
#   fewshot3d train experiments/metadet3d/preset.yaml variables.rooms=ROOMS variables.simulation=SIMULATION \
#       --export metadet3d.safetensors
variables:
  rooms: ???  # real frames with boxes of base classes, in the split `fit`
  simulation: ???  # from experiments/simulation/rooms.yaml
  held_out: [lounger, stool, trough, washer]  # base classes that are held out for validation
  unseen: {kind: frames, root: $simulation, base_classes: $held_out}
  validation: {kind: detection, supports: $unseen, queries: {extends: $unseen, split: dev}, classes: base, shots: 5}
  task:
    kind: detection
    sources:
      - weight: 4
        data:
          kind: frames
          root: $simulation
          novel_classes: $held_out
          # Smaller objects would contain almost no seed point.
          base_classes: [barrel, bathtub, bench, block, bookshelf, cabinet, cart, chair, corner_sofa, crate, desk,
                         dresser, drum, fireplace, gym_machine, ladder, person, piano, plant, plinth, pool, pouf, rack,
                         radiator, rock, sofa, steps, stove, trash_can, wall_cabinet, wardrobe, open_box, appliance]
      - weight: 1
        data:
          kind: frames
          root: $rooms
          split: fit
          stride: 2
          with_boxes: true
          base_classes: [bathtub, bookshelf, chair, desk, dresser, sofa]
          novel_classes: [bed, table, night_stand, toilet, lamp, television, sink, refrigerator, pillow, bag]
    batch_size: 4
    episodes:
      ways: 4
      shots: 2
      class_balance: 0.4
      size_affinity: 2
      decoys: 0.35
      augmentation: {scale: [0.92, 1.08], rotation_deg: 12, episode_width: [0.75, 1.45], episode_height: [0.75, 1.25]}
    loss: {objectness_weight: 4, class_weight: 0.4, huber_delta: 0.2}
    validation: $validation
  # The same layers on a fifth of the points and a fraction of the groups, which makes a step several times cheaper.
  sparse_model:
    preset: metadet3d
    encoder:
      points: 4096
      levels:
        - {centers: 512, radius_m: 0.2, neighbours: 16, widths: [64, 64, 128]}
        - {centers: 256, radius_m: 0.4, neighbours: 12, widths: [128, 128, 256]}
        - {centers: 128, radius_m: 0.8, neighbours: 12, widths: [128, 128, 256]}
        - {centers: 48, radius_m: 1.2, neighbours: 12, widths: [128, 128, 256]}
    detector:
      clusters: {centers: 64, neighbours: 8}
  strict: {objectness_weight: 12, class_weight: 2.5}
  phase: {task: $task, optimizer: adamw, weight_decay: 0.05, cosine: true, max_gradient_norm: 5}

model: {preset: metadet3d}

phases:
  sparse:
    extends: $phase
    model: $sparse_model
    steps: 9000
    learning_rate: 0.002
    warmup: 0.02
    validations: 6
  # Box regression converges before classification, so the classification losses get larger weights.
  matching:
    extends: $phase
    model: $sparse_model
    task: {loss: $strict}
    steps: 1700
    learning_rate: 0.0006
    warmup: 0.05
    validations: 1
  # A short run at the preset's own density.
  dense:
    extends: $phase
    task: {batch_size: 3, loss: $strict, validation: null}
    steps: 150
    learning_rate: 0.0001
    warmup: 0.15
    validations: 1

evaluation: $validation
trainer: {precision: bfloat16}
output: runs/metadet3d
