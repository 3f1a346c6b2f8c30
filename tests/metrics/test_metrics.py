import csv
import itertools
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from salnet import ConfigError, InputError, metrics
from salnet.evaluation import score_maps
from salnet.metrics import Evaluator
from tests.metrics.reference import ReferenceEvaluator

MASKS = ["blobs", "noise", "empty", "full", "one pixel", "border"]
MAPS = ["near", "noise", "constant", "few levels", "narrow", "perfect", "flat background"]


def generate_pair(rng, mask_kind="blobs", map_kind="near", shape=(40, 50)):
    mask = np.full(shape, mask_kind == "full")
    if mask_kind in ("blobs", "noise"):
        field = gaussian_filter(rng.random(shape), 4 * (mask_kind == "blobs"))
        mask = field > np.quantile(field, rng.uniform(0.3, 0.95))
    elif mask_kind == "one pixel":
        mask.flat[rng.integers(mask.size)] = True
    elif mask_kind == "border":
        mask[: rng.integers(1, 4), rng.integers(shape[1]) :] = True
        mask = np.ascontiguousarray(mask[:: rng.choice([1, -1])])
    prediction = {
        "near": gaussian_filter(np.roll(mask, 2, 1) * 255.0, 1.5),
        "noise": rng.integers(0, 256, shape),
        "constant": np.full(shape, rng.choice([0, 255, rng.integers(256), rng.integers(256)])),
        "few levels": rng.choice([0, 0, 0, 85, 170, 255], shape),
        "narrow": rng.integers(100, 107, shape),
        "perfect": mask * 255,
        "flat background": np.where(mask, rng.integers(0, 256, shape), 77),
    }[map_kind]
    return prediction.astype(np.uint8), mask * np.uint8(255)


def assert_agrees(evaluator, baseline):
    actual = evaluator.compute()
    assert np.isfinite(list(actual.values())).all()
    for key, expected in baseline.compute().items():
        if not (key == "s_measure" and np.isnan(expected)):  # a centroid on the last row or column
            assert actual[key] == pytest.approx(expected, abs=1e-9, rel=0), key
    results = baseline.results()
    curves = results["pr"]["p"], results["pr"]["r"], results["fm"]["curve"], results["em"]["curve"]
    np.testing.assert_allclose(evaluator.curves(), np.fliplr(curves), atol=1e-9, rtol=0)


@pytest.mark.parametrize("mask_kind", MASKS)
@pytest.mark.parametrize("map_kind", MAPS)
def test_generated_cases_agree_with_pysodmetrics(mask_kind, map_kind):
    rng = np.random.default_rng([MASKS.index(mask_kind), MAPS.index(map_kind)])
    for shape in [(2, 2), (3, 4), (1, 9), (4, 4), (211, 333), *rng.integers(2, 60, (8, 2))]:
        pair = generate_pair(rng, mask_kind, map_kind, tuple(shape))
        assert_agrees(Evaluator().update(*pair), ReferenceEvaluator().update(*pair))


@pytest.mark.parametrize("mask_kind", MASKS)
def test_float_maps_are_normalized_and_not_rounded(mask_kind):
    rng = np.random.default_rng(0)
    prediction, mask = generate_pair(rng, mask_kind)
    values = (0.1 + prediction / 400 + rng.random(mask.shape) / 50).astype(np.float32)
    exact = values.astype(float)
    baseline = ReferenceEvaluator().update(
        (exact - exact.min()) / np.ptp(exact), mask > 128, normalize=False
    )
    assert_agrees(Evaluator().update(values, mask / 255), baseline)


def test_batches_merging_and_functions():
    rng = np.random.default_rng(1)
    maps, masks = map(np.stack, zip(*(generate_pair(rng) for _ in range(6)), strict=True))
    baseline = ReferenceEvaluator()
    for pair in zip(maps, masks, strict=True):
        baseline.update(*pair)
    first = Evaluator().update(torch.from_numpy(maps[:2, None]), torch.from_numpy(masks[:2] > 0))
    second = pickle.loads(pickle.dumps(Evaluator().update(maps[2:], masks[2:])))
    assert_agrees(first.merge(second).merge(Evaluator()), baseline)
    assert first.count == 6
    expected = baseline.compute()
    for key in ("mae", "s_measure", "iou", "dice", "ber"):
        assert getattr(metrics, key)(maps, masks) == pytest.approx(expected[key])
    assert metrics.weighted_f_measure(maps, masks) == pytest.approx(expected["weighted_f"])
    assert metrics.f_measure(maps, masks) == pytest.approx(expected["adaptive_f"])
    assert metrics.e_measure(maps, masks, "max") == pytest.approx(expected["max_e"])


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize("normalize", [True, False])
def test_lists_of_mixed_cases_and_sizes_agree_with_pysodmetrics(normalize, dtype):
    rng = np.random.default_rng(2)
    shapes = itertools.cycle([(21, 35), (9, 17)])
    kinds = itertools.product(("blobs", "noise", "empty", "full"), MAPS)
    pairs = [generate_pair(rng, *kind, next(shapes)) for kind in kinds]
    baseline = ReferenceEvaluator()
    for prediction, mask in pairs:
        baseline.update(
            *((prediction, mask) if normalize else (prediction / 255, mask > 0)), normalize
        )
    maps = [p if dtype == np.uint8 else torch.tensor(p / 255)[None] for p, _ in pairs]
    evaluator = Evaluator(normalize=normalize).update(*pairs[0]).reset()
    assert_agrees(evaluator.update(maps, [mask for _, mask in pairs]), baseline)
    assert evaluator.count == len(pairs)
    with pytest.raises(ConfigError, match="normalize"):
        evaluator.merge(Evaluator(normalize=not normalize))


@pytest.mark.parametrize("shape", [(400, 5), (300, 37), (6, 500), (260, 270), (17, 33)])
def test_weighted_f_with_distant_errors_and_equidistant_pixels(shape):
    rng = np.random.default_rng(shape)
    maps = rng.integers(0, 256, (3, *shape), np.uint8)
    masks = rng.random(maps.shape) < np.reshape([0, 0.001, 0.08], (3, 1, 1))
    masks[:, 0, 0] = masks[1, -1, -1] = True
    baseline = ReferenceEvaluator()
    for prediction, mask in zip(maps, masks, strict=True):
        baseline.update(prediction, mask * np.uint8(255))
    expected = baseline.compute()["weighted_f"]
    assert metrics.weighted_f_measure(maps, masks) == pytest.approx(expected, rel=1e-10)


def test_caller_may_reuse_its_buffers_after_update():
    rng = np.random.default_rng(3)
    evaluator, baseline = Evaluator(), ReferenceEvaluator()
    prediction, mask = np.empty((90, 100), np.uint8), np.empty((90, 100), bool)
    for _ in range(33):  # more than one batch
        prediction[:], mask[:] = generate_pair(rng, shape=mask.shape)
        evaluator.update(prediction, mask)
        baseline.update(prediction, mask * np.uint8(255))
    assert_agrees(evaluator, baseline)


def test_memory_does_not_grow():
    evaluator, pair = Evaluator(), generate_pair(np.random.default_rng(0))
    size = len(pickle.dumps(evaluator.update(*pair)))
    for _ in range(50):
        evaluator.update(*pair)
    assert len(pickle.dumps(evaluator)) == size


def test_departures_from_pysodmetrics():
    prediction, mask = generate_pair(np.random.default_rng(0))
    assert metrics.mae(prediction, mask // 255) == metrics.mae(prediction, mask)
    last_row = np.zeros((9, 9), np.uint8)
    last_row[-1] = 255
    assert metrics.s_measure(last_row, last_row) == pytest.approx(1)
    assert metrics.e_measure(last_row[-1:, :1], last_row[-1:, :1]) == 1


def test_half_precision_tensors_that_need_gradients():
    values = torch.rand(2, 1, 9, 9).bfloat16().requires_grad_()
    assert metrics.mae(values, values > 0.5) == metrics.mae(values.double(), values > 0.5)


@pytest.mark.parametrize(
    ("prediction", "target", "message"),
    [
        (np.full((8, 8), 200.0), np.ones((8, 8)), r"must lie in \[0, 1\]"),
        (np.full((8, 8), np.nan), np.ones((8, 8)), r"must lie in \[0, 1\]"),
        (np.ones((8, 8)), np.full((8, 8), 255.0), r"target: float values"),
        (np.ones((8, 8)), np.ones((8, 9)), "differ in shape"),
        (np.ones((8, 8, 3)), np.ones((8, 8, 3)), "no color channels"),
        ([np.ones((8, 8))] * 2, [np.ones((8, 8))], "2 predictions and 1 targets"),
        ([np.ones((8, 8)), np.ones((8, 9))], np.ones((2, 8, 8)), "differ in shape"),
        (np.ones((0, 8)), np.ones((0, 8)), "no pixels"),
        (np.stack([np.ones((8, 8)), -np.ones((8, 8))]), np.ones((2, 8, 8)), "must lie"),
    ],
)
def test_bad_input_adds_nothing(prediction, target, message):
    evaluator = Evaluator()
    with pytest.raises(InputError, match=message):
        evaluator.update(prediction, target)
    with pytest.raises(InputError, match="nothing has been scored"):
        evaluator.compute()


@pytest.mark.data
@pytest.mark.parametrize(("dataset", "method"), [("PASCAL-S", "F3Net"), ("SOD", "DSS")])
def test_published_maps_agree_with_pysodmetrics(data, dataset, method):
    root, baseline = data / "published-maps" / dataset, ReferenceEvaluator()
    maps = {path.stem: path for path in (root / method).iterdir()}
    for mask in (root / "masks").iterdir():
        baseline.update(*(np.asarray(Image.open(p).convert("L")) for p in (maps[mask.stem], mask)))
    assert_agrees(score_maps(root / method, root / "masks").evaluator, baseline)


@pytest.mark.data
@pytest.mark.reference
def test_published_maps_agree_with_matlab(data, reference):
    result = score_maps(data / "published-maps/SOD/DSS", data / "published-maps/SOD/masks")
    rows = list(csv.DictReader((reference / "metrics/sod-dss-matlab.csv").read_text().splitlines()))
    assert len(rows) == 300
    for key in ("mae", "s_measure"):
        actual = [result.per_image[row["image"]][key] for row in rows]
        np.testing.assert_allclose(actual, [float(row[key]) for row in rows], atol=1e-9, rtol=0)
    assert result.scores()["max_f_of_mean_pr"] == pytest.approx(0.844, abs=5e-4)
