from fewshot3d_ros.log import MAX_MESSAGE_LENGTH, format_log_message


def test_control_characters_are_escaped_and_letters_are_kept():
    assert format_log_message("'杯子\n[ERROR] café\x1b[2J'") == r"'杯子\n[ERROR] café\x1b[2J'"


def test_a_long_message_keeps_its_start_and_its_cause():
    line = format_log_message(f"Cannot teach '{'x' * 100_000}': the name is too long")
    assert line.startswith("Cannot teach 'x") and line.endswith("x': the name is too long")
    assert len(line) < MAX_MESSAGE_LENGTH + 50


def test_only_an_unexpected_error_adds_a_traceback():
    assert format_log_message("failed", ValueError("a\nb")) == "failed"
    try:
        {}["a\nb"]
    except KeyError as error:
        lines = format_log_message("failed", error).splitlines()
    assert (lines[0], lines[-1]) == ("failed", "KeyError") and __file__ in lines[1]
