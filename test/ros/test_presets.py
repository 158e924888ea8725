def test_the_node_runs_the_metadet3d_preset(create_harness, scene):
    with create_harness(preset="metadet3d", min_score=0.0) as harness:
        harness.wait_for_detector()
        harness.detect(scene.frame)
        harness.add_mask_supports(scene, "cereal box")
        detected = harness.detect(scene.frame).detections
        assert {one.results[0].hypothesis.class_id for one in detected} == {"cereal box"}
