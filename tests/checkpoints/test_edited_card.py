"""A user's edits to a generated card are never lost."""

import pytest

import salnet
from tests.scenes import create_tiny_model


def test_edited_card_is_not_replaced_on_disk(directory):
    card = directory / "README.md"
    card.write_bytes(edited := card.read_bytes() + b"\nPlease cite our paper.\n")
    with pytest.raises(salnet.CheckpointError, match=r"README\.md .* or was edited"):
        create_tiny_model().save_pretrained(directory)
    assert card.read_bytes() == edited


def test_converted_line_endings_are_no_edit(directory):
    card = directory / "README.md"
    card.write_bytes(card.read_bytes().replace(b"\n", b"\r\n"))
    create_tiny_model().save_pretrained(directory)
    assert b"\r" not in card.read_bytes()


def test_card_with_edited_metadata_is_kept_on_the_hub(hub):
    edited = hub.files["README.md"].replace(b"---\n", b"---\nlicense: mit\n", 1)
    hub.commit("me/model", hub.files | {"README.md": edited})
    create_tiny_model().push_to_hub("me/model", private=False)
    assert hub.get_files("me/model")["README.md"] == edited
