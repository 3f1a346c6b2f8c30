"""What every model of the zoo must do."""

import copy

import pytest
import torch

import salnet
from salnet.backends.folding import InferenceModel
from salnet.backends.handle import resolve_model
from salnet.models.construction import construct_skeleton
from salnet.registry import Config

# The same encoder kind and options as ViT-L, at a thousandth of the size.
SMALL_OPTIONS = {"lc3net-dinov2-large": {"encoder": "test_vit"}}


@pytest.fixture(scope="module", params=salnet.list_models())
def model(request):
    torch.manual_seed(0)
    return salnet.build(request.param, input_size=64, **SMALL_OPTIONS.get(request.param, {})).eval()


@pytest.fixture
def traced_model(model):
    """Tracing takes time for each module, so the complete decoder is traced under one name."""
    options = dict(model.config.options)
    if model.config.name.startswith("lc3net-"):
        options |= {"stages": 1, "fcb": False, "dcm_up": False, "dcm_down": False}
    else:  # the same timm class and blocks as ResNet-50, with half as many
        options["encoder"] = "resnet26"
    return salnet.build(model.config.name, **options).eval()


def create_inputs(model, batch=2, height=64, width=64):
    images = torch.rand(batch, 3, height, width)
    tensors = {"images": images, "focal_stacks": torch.rand(batch, 3, 3, height, width)}
    return tuple(tensors[name] for name in model.config.spec.inputs)


@pytest.mark.parametrize("size", [(32, 32), (33, 71), (97, 40)])
@torch.no_grad()
def test_any_size_at_batch_one_in_both_modes(model, size):
    arguments = create_inputs(model, 1, *size)
    for variant in (model, copy.deepcopy(model).train()):
        logits, outputs = variant(*arguments), variant.forward_all(*arguments)
        assert {x.shape for x in outputs.values()} == {(1, 1, *size)}
        assert logits.isfinite().all()
        assert torch.equal(outputs["final"], logits)


def test_every_parameter_gets_a_gradient(model):
    model = copy.deepcopy(model).train()
    loss = model.config.spec.create_loss()
    loss(model.forward_all(*create_inputs(model)), torch.rand(2, 1, 64, 64).round()).backward()
    assert not [n for n, p in model.named_parameters() if p.grad is None or p.grad.isnan().any()]


@pytest.mark.parametrize("name", salnet.list_models())
def test_listed_parameter_count(name):
    model = construct_skeleton(Config.create(name, {}))
    count = sum(p.numel() for p in model.parameters())
    assert round(count / 1e6, 1) == model.config.spec.million_parameters
    assert model.config.name != "sri-net" or count == 51_696_711


@torch.no_grad()
def test_save_and_load(model, tmp_path):
    model.save_pretrained(tmp_path)
    loaded, arguments = salnet.from_pretrained(tmp_path), create_inputs(model)
    assert not loaded.training
    assert all(p.requires_grad for p in loaded.parameters())
    assert torch.equal(loaded(*arguments), model(*arguments))


@torch.no_grad()
def test_autocast(model):
    arguments = create_inputs(model, 1, 32, 64)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(*arguments)
    torch.testing.assert_close(logits.float(), model(*arguments), rtol=0.05, atol=0.05)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
@torch.no_grad()
def test_compiles_to_one_graph(traced_model, backend):
    arguments = create_inputs(traced_model)
    compiled = torch.compile(traced_model, fullgraph=True, backend=backend)
    torch.testing.assert_close(compiled(*arguments), traced_model(*arguments), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_export(traced_model):
    program, arguments = (
        torch.export.export(traced_model, create_inputs(traced_model)),
        create_inputs(traced_model),
    )
    torch.testing.assert_close(program.module()(*arguments), traced_model(*arguments))


@torch.no_grad()
def test_folding_removes_every_batch_norm_and_keeps_the_map(model):
    folded, arguments = InferenceModel(resolve_model(model)), create_inputs(model)
    assert not any(isinstance(m, torch.nn.BatchNorm2d) for m in folded.modules())
    torch.testing.assert_close(folded(*arguments)[0], model(*arguments), rtol=1e-4, atol=1e-4)
