"""The messages about a document's fields."""

from gradwire._core import unknown_field


def test_an_unknown_field_is_named_even_if_none_is_known():
    """As for an operator's op that has no parameters."""
    assert str(unknown_field("x", {})) == "unknown field 'x'. There are none to choose from"
