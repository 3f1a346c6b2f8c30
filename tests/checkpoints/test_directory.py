import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file

import salnet
from tests.checkpoints.helpers import edit_config
from tests.scenes import create_tiny_model


def test_compact_weights_load_as_nearby_floats(directory, tmp_path):
    model = salnet.from_pretrained(directory)
    model.save_pretrained(tmp_path / "small", compact=True)
    sizes = [(f / "model.safetensors").stat().st_size for f in (directory, tmp_path / "small")]
    assert sizes[1] < 0.5 * sizes[0]
    for name, tensor in salnet.from_pretrained(tmp_path / "small").state_dict().items():
        original = model.state_dict()[name]
        assert tensor.dtype == original.dtype
        assert (tensor - original).abs().max() <= original.abs().max() / 253


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=3), "newer .* upgrade salnet"),
        (lambda c: c.pop("format_version"), "not a salnet config"),
        (lambda c: c.update(model=["lc3net"]), "unknown model.*import the module"),
        (lambda c: c.update(record={"training": "x"}), "record"),
        (lambda c: c["options"].update(width=5), "do not fit"),
        (lambda c: c["options"].update(width=10**6), "width must be"),
        (lambda c: c["options"].update(input_size=10**6), "input_size must be"),
        (lambda c: c["options"].update(encoder="hf-hub:someone/else"), "unknown encoder"),
        (lambda c: c["options"].update(encoder="local-dir:/tmp"), "unknown encoder"),
        (lambda c: c["options"].update(encoder="vit_gigantic_patch14_224"), "do not fit"),
        (lambda c: c["options"].update(checkpoint_path="x.pth"), "unknown lc3net option"),
        (lambda c: c["options"].pop("input_size"), "lack input_size"),
    ],
)
def test_bad_configs(directory, change, message):
    edit_config(directory, change)
    with pytest.raises(salnet.CheckpointError, match=message):
        salnet.from_pretrained(directory)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("squeeze.0.bn.num_batches_tracked"), "is missing"),
        (lambda t: t.update(extra=torch.zeros(1)), "is unexpected"),
        (lambda t: t.update({"squeeze.0.bn.bias": torch.full((4,), torch.nan)}), "not finite"),
        (lambda t: t.update({"squeeze.0.bn.bias": torch.zeros(4, dtype=torch.int8)}), "int8"),
    ],
)
def test_bad_tensors(directory, tiny_checkpoint, change, message):
    tensors = load_file(tiny_checkpoint / "model.safetensors")
    change(tensors)
    save_file(tensors, directory / "model.safetensors")
    with pytest.raises(salnet.CheckpointError, match=message):
        salnet.from_pretrained(directory)


def test_truncated_and_pickled_weights(directory):
    weights = directory / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(salnet.CheckpointError, match="damaged"):
        salnet.from_pretrained(directory)
    torch.save(create_tiny_model().state_dict(), weights)
    with pytest.raises(salnet.CheckpointError, match="not a safetensors file"):
        salnet.from_pretrained(directory)
    weights.rename(directory / "pytorch_model.bin")
    with pytest.raises(salnet.CheckpointError, match="pickles can run code"):
        salnet.from_pretrained(directory)


def test_build_checks_whose_weights_they_are(directory):
    assert salnet.build("lc3net", pretrained=directory).config.options["width"] == 4
    with pytest.raises(salnet.CheckpointError, match="holds lc3net, not sri-net"):
        salnet.build("sri-net", pretrained=directory)
    with pytest.raises(salnet.ConfigError, match="width=4, not 8"):
        salnet.build("lc3net", pretrained=directory, width=8)


def test_a_model_without_weights_is_never_random(monkeypatch, tmp_path):
    monkeypatch.setattr("salnet.zoo.sources.BUNDLED_WEIGHTS_DIRECTORY", tmp_path)
    with pytest.raises(salnet.CheckpointError, match="has no trained weights"):
        salnet.build("lc3net", pretrained=True)


def test_card_keeps_text_as_text_and_scores_only_while_true(directory):
    name = "a|b\n---\nlicense: x <script>[l](u)"
    scores = [{"dataset": name, "method": name, "count": 3, "metrics": {"mae": 0.125}}]
    edit_config(directory, lambda c: c["record"].update(scores=scores, training=[{"data": name}]))
    model = salnet.from_pretrained(directory)
    model.save_pretrained(directory)
    card = ModelCard.load(directory / "README.md")
    [result] = card.data.eval_results
    assert (result.dataset_name, result.metric_value, card.data.license) == (
        name,
        0.125,
        "apache-2.0",
    )
    assert r"| data | a\|b\\n---\\nlicense: x \<script\>\[l\](u) |" in card.text

    model.squeeze[0].bn.bias.data += 1
    model.save_pretrained(directory)
    assert "0.125" not in (directory / "README.md").read_text()
    assert "scores" not in salnet.from_pretrained(directory).record
