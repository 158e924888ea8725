"""Escaping of user-supplied text for terminals and logs."""


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character, such as a line break or a terminal control code, with its escape sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
