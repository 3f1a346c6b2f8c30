"""The real client against a fake Hub on loopback."""

import os
import subprocess
import sys

import pytest
from huggingface_hub import constants

import salnet
from tests.checkpoints.helpers import assert_same_model
from tests.scenes import PHOTO, create_tiny_model


def test_round_trip_and_revisions(hub):
    first, second = create_tiny_model(), create_tiny_model(width=6, input_size=96)
    revision = first.push_to_hub("me/model").rpartition("/")[2]
    second.push_to_hub("me/model")
    assert hub.tokens == {"Bearer mine"}
    assert hub.private == {"me/model"}
    assert_same_model(salnet.build("lc3net", pretrained="me/model"), second)
    assert_same_model(salnet.from_pretrained("me/model", revision=revision), first)
    assert salnet.Predictor("me/model", revision=revision).config == first.config


def test_push_sends_the_checkpoint_and_nothing_else(hub, cli, directory):
    (directory / "notes.txt").write_text("private")
    assert cli("push", directory, "me/model", "--public")[0] == 0
    assert hub.get_files("me/model") == hub.files | {".gitattributes": b""}
    assert not hub.private


def test_endpoint_and_cache_come_from_the_environment(hub, tmp_path):
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "other")}
    environment.pop("HF_HUB_OFFLINE", None)
    program = "from salnet.zoo.sources import resolve_checkpoint; resolve_checkpoint('them/tiny')"
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    [weights] = (tmp_path / "other").rglob("model.safetensors")
    assert weights.read_bytes() == hub.files["model.safetensors"]


def test_the_command_line_predicts_with_a_repository(hub, cli, tmp_path):
    assert cli("predict", PHOTO, "-o", tmp_path / "out", "--model", "them/tiny")[0] == 0
    assert (tmp_path / "out/astronaut.png").exists()


def test_missing_gated_and_foreign_repositories(hub):
    hub.gated.add("them/tiny")
    hub.commit("them/pickled", {"config.json": hub.files["config.json"], "pytorch_model.bin": b""})
    hub.commit("them/other", {"config.json": b'{"architecture": "resnet18"}'})
    for arguments, message in [
        (["them/absent"], "no such directory or repository"),
        (["them/tiny"], "gated"),
        (["them/other", "v9"], "no such revision"),
        (["them/other"], "not a salnet config"),
        (["them/pickled"], "needs config.json and model.safetensors"),
    ]:
        with pytest.raises(salnet.CheckpointError, match=message):
            salnet.from_pretrained(*arguments)
    assert_same_model(salnet.from_pretrained("them/tiny", token="granted"), create_tiny_model())


def test_a_broken_download_is_an_error_and_can_be_repeated(hub):
    hub.truncated.add("them/tiny")
    with pytest.raises(salnet.CheckpointError, match="cannot load 'them/tiny'"):
        salnet.from_pretrained("them/tiny")
    hub.truncated.clear()
    assert_same_model(salnet.from_pretrained("them/tiny"), create_tiny_model())


def test_a_warm_cache_needs_no_server(hub, monkeypatch):
    model = salnet.from_pretrained("them/tiny")
    hub.shutdown()
    hub.server_close()
    assert_same_model(salnet.from_pretrained("them/tiny"), model)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_same_model(salnet.from_pretrained("them/tiny"), model)
    with pytest.raises(salnet.CheckpointError, match="not cached"):
        salnet.from_pretrained("them/absent")


def test_a_private_push_to_a_public_repository_uploads_nothing(hub, cli, directory):
    with pytest.raises(salnet.CheckpointError, match="is public; pass private=False"):
        create_tiny_model(width=6).push_to_hub("them/tiny")
    assert cli("push", directory, "them/tiny")[0] == 1
    assert not [path for path in hub.requests if "upload" in path or "commit" in path]
    create_tiny_model(width=6).push_to_hub("them/tiny", private=False)
    assert hub.get_files("them/tiny")["README.md"] != hub.files["README.md"]


def test_a_push_keeps_the_users_card(hub):
    hub.commit("me/model", hub.files | {"README.md": b"# My model"})
    (model := create_tiny_model(width=6)).push_to_hub("me/model", private=False)
    assert hub.get_files("me/model")["README.md"] == b"# My model"
    assert_same_model(salnet.from_pretrained("me/model"), model)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_push_does_not_replace_another_librarys_model(hub, name):
    hub.commit("me/bert", {name: b"{}"})
    with pytest.raises(salnet.CheckpointError, match=f"{name} was not written by salnet"):
        create_tiny_model().push_to_hub("me/bert", private=False)
    assert hub.get_files("me/bert") == {name: b"{}"}


@pytest.mark.parametrize("failure", ["truncated weights", "newer format"])
def test_a_failed_update_leaves_the_last_complete_snapshot(hub, monkeypatch, failure):
    model = salnet.from_pretrained("them/tiny")
    create_tiny_model(width=6).push_to_hub("them/tiny", private=False)
    if failure == "newer format":
        hub.commit("them/tiny", hub.files | {"config.json": b'{"format_version": 99}'})
    hub.truncated.add("them/tiny")
    with pytest.raises(salnet.CheckpointError):
        salnet.from_pretrained("them/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_same_model(salnet.from_pretrained("them/tiny"), model)


def test_a_slow_hub_gives_the_new_commit(hub):
    salnet.from_pretrained("them/tiny")
    (model := create_tiny_model(width=6)).push_to_hub("them/tiny", private=False)
    hub.next_delay = 1.6
    assert_same_model(salnet.from_pretrained("them/tiny"), model)


def test_http_403_is_reported_as_such(hub):
    hub.forbidden.add("them/tiny")
    with pytest.raises(salnet.CheckpointError, match=r"HTTP 403.*blocked by policy"):
        salnet.from_pretrained("them/tiny")
