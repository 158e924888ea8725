# The detector's parameters, at their defaults. Copy this file and pass it as params_file:=PATH.
# docs/ros.md explains each.
/**/fewshot3d:
  ros__parameters:
    # These are read at the start.
    preset: default
    device: auto
    threads: 0
    quality: 1
    # bank_path: ~/kitchen.bank
    autostart: true

    input: auto
    input_timeout_s: 5.0
    max_color_gap_s: 0.05
    color_is_registered: false
    units_per_m: 0.0

    fixed_frame: ""
    tf_timeout_s: 0.2
    publish_tf: false

    # These can also be set while the node runs. [""] is the empty list.
    # min_score: 0.5
    classes: [""]
    min_range_m: 0.0
    max_range_m: 0.0
    # For example: ["base_link 0.6 0 0.3 0.8 1.2 0.7"], a centre and a size in that frame.
    include_boxes: [""]
    exclude_boxes: [""]

    tracking: true
    key_frame_s: 0.25
    smoothing: 0.7
    max_unseen_s: 2.0
    report_unseen: false

    teach_class: ""
    views_timeout_s: 30.0
