from fewshot3d_ros.srv import ConfigureClass


def configure_class(harness, class_name="mug", **fields):
    return harness.call_service(ConfigureClass, "configure_class", class_name=class_name, **fields)


def test_a_class_min_score_replaces_the_parameter_until_it_is_cleared(harness, scene):
    harness.add_mask_supports(scene, "mug", "cereal box")
    assert configure_class(harness, min_score=1.0).success
    assert harness.get_class_names(scene.frame) == ["cereal box"]

    harness.set_parameters(min_score=1.0)
    assert configure_class(harness, min_score=0.4).success
    assert harness.get_class_names(scene.frame) == ["mug"]
    assert configure_class(harness, clear_min_score=True).success
    assert harness.get_class_names(scene.frame) == []


def test_omitted_fields_are_unchanged_and_invalid_requests_change_nothing(harness):
    assert harness.add_support("mug").success
    assert configure_class(harness, min_score=0.0).message == "'mug' has match 'auto' and min_score 0"
    expected = "'mug' has match 'category' and min_score 0"
    assert configure_class(harness, match="category").message == expected
    for fields, cause in [
        ({"class_name": "jug"}, "no class"),
        ({"match": "kind", "min_score": 0.5}, "match"),
        ({"match": "auto", "min_score": 1.5}, "min_score"),
        ({"min_score": float("nan")}, "min_score"),
        ({"min_score": 0.5, "clear_min_score": True}, "clear_min_score"),
    ]:
        response = configure_class(harness, **fields)
        assert not response.success and cause in response.message
    assert configure_class(harness).message == expected
