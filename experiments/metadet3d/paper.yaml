# Meta-Det3D's training and evaluation (sections 4.4 and 5.2): SUN RGB-D, novel set 1, 10 shots unless changed.
#   fewshot3d train experiments/metadet3d/paper.yaml variables.root=/data/SUNRGBD
variables:
  root: ???
  dataset: sunrgbd
  class_split: sunrgbd-1
  class_count: 10  # for the VoteNet baselines
  shots: 10
  draw: 0  # selects the novel classes' examples
  flips: [x]
  method: {preset: metadet3d}
  data: {kind: $dataset, root: $root, class_split: $class_split}
  protocol: {kind: detection, supports: $data, queries: {extends: $data, split: val}}
  task: {kind: detection, sources: [{data: $data}], episodes: {augmentation: {flips: $flips}}}

model: $method

phases:
  base:
    task: {extends: $task, validation: {extends: $protocol, classes: base, every: 10}}
    epochs: 150
    learning_rate: 0.001
    decay_at: [0.3333, 0.6667]
    decay: 0.1
  finetune:
    task: {extends: $task, classes: all, novel_shots: $shots, seed: $draw, episodes: {shots: $shots}}
    epochs: 90
    learning_rate: 0.001
    decay_at: [0.3333, 0.6667]
    decay: 0.1

evaluation: {extends: $protocol, shots: $shots, seed: $draw}

output: runs/metadet3d
