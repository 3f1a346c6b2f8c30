"""Checkpoints that take tensors from a timm encoder on the Hub, or from a bundled checkpoint."""

import hashlib
import shutil

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save, save_file

import salnet
from salnet.checkpoints.base import FORMAT_1_BASES, TIMM_PREFIXES, Base
from salnet.checkpoints.directory import add_scores, read_metadata, read_tensors
from salnet.checkpoints.record import compute_weights_hash
from salnet.zoo.bundling import ENCODER_BASES, bundle_run
from tests.checkpoints.helpers import SCORES, assert_same_model, edit_config, read_document
from tests.scenes import create_tiny_model

NAME, ENCODER = "lc3net-dinov2-large", "test_vit.r160_in1k"
LINEAR = "encoder.trunk.blocks.0.attn.qkv"


@pytest.fixture(autouse=True)
def zoo(monkeypatch, tmp_path):
    monkeypatch.setattr("salnet.zoo.sources.BUNDLED_WEIGHTS_DIRECTORY", tmp_path / "zoo")
    return tmp_path / "zoo"


@pytest.fixture(scope="module")
def adapter_run(tmp_path_factory):
    """A run's output directory, and the state dict of the timm model that it started from."""
    directory = tmp_path_factory.mktemp("run")
    model, trunk = create_tiny_model(NAME, encoder=ENCODER, stages=1), timm.create_model(ENCODER)
    model.encoder.trunk.load_state_dict(trunk.state_dict(), strict=False)
    trained = {k: t for k, t in model.state_dict().items() if not k.startswith("encoder.trunk.")}
    down, up = torch.randn(32, 64) / 10, torch.randn(32, 192) / 10
    trained |= {f"{LINEAR}.lora_down": down, f"{LINEAR}.lora_up": up}
    model.get_submodule(LINEAR).weight.data += torch.einsum("ri,ro->oi", down, up)
    model.record = {"training": [{"data": "toy"}]}
    model.save_pretrained(directory)
    save_file(trained, directory / "adapters.safetensors")
    return directory, trunk.state_dict()


@pytest.fixture
def bundled(hub, adapter_run, monkeypatch):
    content = save(adapter_run[1])
    revision = hub.commit(f"timm/{ENCODER}", {"model.safetensors": content})
    sha256 = hashlib.sha256(content).hexdigest()
    base = Base(f"timm/{ENCODER}", sha256, len(content), TIMM_PREFIXES, revision)
    monkeypatch.setitem(ENCODER_BASES, ENCODER, base)
    directory = bundle_run(adapter_run[0])
    shutil.rmtree(constants.HF_HUB_CACHE)
    return directory


def test_adapters_are_merged_into_the_pinned_encoder(hub, bundled, adapter_run):
    stored = load_file(bundled / "model.safetensors")
    assert all(".lora_" in name for name in stored if ".trunk." in name)
    assert stored[f"{LINEAR}.lora_up"].dtype == torch.int8
    hub.commit(f"timm/{ENCODER}", {"model.safetensors": b"a later commit"})
    model, expected = salnet.from_pretrained(NAME), salnet.from_pretrained(adapter_run[0])
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=3e-3)
    hub.requests.clear()
    assert_same_model(salnet.from_pretrained(NAME), model)
    assert not hub.requests


def test_scores_do_not_depend_on_how_the_merge_rounds(bundled, tmp_path, monkeypatch):
    add_scores(bundled, SCORES)
    addmm = torch.addmm
    monkeypatch.setattr(torch, "addmm", lambda *tensors: addmm(*tensors) * (1 + 1e-6))
    model = salnet.from_pretrained(NAME)
    model.save_pretrained(tmp_path / "saved")
    document = read_document(tmp_path / "saved")
    assert (document["format_version"], document["record"]["scores"]) == (1, [SCORES])
    assert_same_model(salnet.from_pretrained(tmp_path / "saved"), model)

    model.encoder.trunk.norm.bias.data += 1
    model.save_pretrained(tmp_path / "saved")
    assert "scores" not in read_document(tmp_path / "saved")["record"]
    assert not salnet.from_pretrained(NAME).encoder.trunk.norm.bias.any()  # the cache is intact


def test_offline_listing_works_and_loading_says_what_to_download(bundled, monkeypatch, cli):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "GB download" in cli("models")[1]
    command = f"hf download timm/{ENCODER} model.safetensors --revision [0-9a-f]{{40}}"
    with pytest.raises(salnet.CheckpointError, match=f"not cached.*{command}"):
        salnet.from_pretrained(NAME)


@pytest.mark.parametrize("offset", [10, -1])
def test_an_encoder_with_other_content_is_refused(hub, bundled, offset):
    files = hub.get_files(f"timm/{ENCODER}")
    content = bytearray(files["model.safetensors"])
    content[offset] ^= 1
    files["model.safetensors"] = bytes(content)
    with pytest.raises(salnet.CheckpointError, match="does not have the SHA-256"):
        salnet.from_pretrained(NAME)


def test_an_adapter_of_the_wrong_shape_is_refused(bundled):
    tensors = read_tensors(bundled) | {f"{LINEAR}.lora_up": torch.zeros(32, 1)}
    save_file(tensors, bundled / "model.safetensors")
    with pytest.raises(salnet.CheckpointError, match="lora_down is unexpected"):
        salnet.from_pretrained(NAME)


@pytest.mark.parametrize(
    "fields",
    [
        {"source": "../lc3net", "revision": None},
        {"source": "them/tiny"},
        {"source": ["lc3net"]},
        {"source": "lc3net"},
        {"revision": "main"},
        {"sha256": None},
        {"size": "1"},
        {"path": "model.safetensors"},
        {"prefixes": {str(i): "" for i in range(99)}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_invalid_bases_are_refused(directory, fields):
    base = {"source": "timm/test_resnet", "sha256": "0" * 64, "size": 1, "prefixes": {}}
    base["revision"] = "0" * 40
    edit_config(directory, lambda document: document.update(format_version=2, base=base))
    assert read_metadata(directory).base.size == 1
    edit_config(directory, lambda document: document["base"].update(fields))
    with pytest.raises(salnet.CheckpointError, match=r"config\.json: base"):
        salnet.from_pretrained(directory)


@pytest.fixture
def sri_net(tiny_checkpoint, tmp_path):
    """A bundled sri-net whose encoders differ from the bundled lc3net's in one tensor."""
    bundle_run(tiny_checkpoint)
    model, state = (
        create_tiny_model("sri-net"),
        salnet.from_pretrained("lc3net").encoder.state_dict(),
    )
    for encoder in (model.encoder, model.focal_encoder):
        encoder.load_state_dict(state)
    model.focal_encoder.trunk.bn1.bias.data += 1
    model.save_pretrained(tmp_path / "run")
    bundle_run(tmp_path / "run")
    return model


def test_a_copy_of_sri_net_loads_and_a_push_is_complete(sri_net, zoo, tmp_path, hub, cli):
    copy = shutil.copytree(zoo / "sri-net", tmp_path / "copy")
    assert [k for k in read_tensors(copy) if "encoder" in k] == ["focal_encoder.trunk.bn1.bias"]
    model = salnet.from_pretrained(copy)
    torch.testing.assert_close(model.state_dict(), sri_net.state_dict(), rtol=0, atol=0.01)
    assert model.record["digest"] == compute_weights_hash(model.state_dict())
    assert len({p.data_ptr() for p in model.parameters()}) == len(list(model.parameters()))
    assert cli("push", copy, "me/model")[0] == 0
    shutil.rmtree(zoo)
    assert_same_model(salnet.from_pretrained("me/model"), model)


def test_a_format_1_sri_net_loads_while_its_base_is_bundled(sri_net, zoo, tmp_path, monkeypatch):
    model, copy = (
        salnet.from_pretrained("sri-net"),
        shutil.copytree(zoo / "sri-net", tmp_path / "a"),
    )
    key = model.record["digest"], (copy / "model.safetensors").stat().st_size
    monkeypatch.setitem(FORMAT_1_BASES, key, read_metadata(copy).base)
    edit_config(copy, lambda c: c.update(format_version=1, record=model.record, base=None))
    salnet.from_pretrained(copy).save_pretrained(tmp_path / "complete")

    create_tiny_model(width=6).save_pretrained(zoo / "lc3net")
    with pytest.raises(salnet.CheckpointError, match="another version of the bundled lc3net"):
        salnet.from_pretrained(copy)
    assert_same_model(salnet.from_pretrained(tmp_path / "complete"), model)
    assert read_metadata(tmp_path / "complete").base is None
