"""Images, from a folder to HTTP, on a tiny transformer with random weights."""

import base64
import io
import json
import shutil
import struct
import zlib

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageColor

from invase_service import Client, Explainer, InvaseError, plots
from invase_service.cli import main
from invase_service.modalities.image import preprocessing
from invase_service.modalities.image.preprocessing import ImageLayout
from invase_service.results.waterfall import LOWERS, RAISES
from invase_service.runtime.session import Session
from invase_training import train
from tests.support import DEMO, PENGUIN, encoded, serving, spotted, spotted_folder, tiny_backbone

LAYOUT = ImageLayout(grid=8, patch_pixels=4, width=16, backbone="")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    tiny_backbone(root / "backbone")
    spotted_folder(root / "images", ("red", "blue", None))
    (root / "images/Train/red/notes.txt").write_text("stray")
    (root / "images/Train/red/broken.jpg").write_text("not an image")
    train(root / "images", out=root / "models/spots", backbone=root / "backbone", effort=0.4)
    shutil.copytree(DEMO, root / "models/penguins")
    return root


@pytest.fixture(scope="module")
def model(folder):
    return Explainer.load(folder / "models/spots")


@pytest.fixture(scope="module")
def both(folder):
    with serving(folder / "models", "--max-images", 4) as server:
        yield server


def test_the_test_folder_is_the_audit_and_the_patches_lie_on_the_spot(model):
    assert model.metrics["rows"] == 45
    rng, hits = np.random.default_rng(5), 0
    for colour in ["red", "blue"] * 10:
        image, (x, y) = spotted(colour, rng, size=(120, 72))
        [explanation] = model.explain({"image": encoded(image)})
        assert list(explanation.boxes) == explanation.selected_features
        touches = any(a <= x < c and b <= y < d for a, b, c, d in explanation.boxes.values())
        hits += touches and explanation.masked_prediction.label == colour
    assert hits >= 16


def test_a_class_with_nothing_in_it_is_named_and_no_tuning_is_advised(model):
    [finding] = [f for f in model.metrics["findings"] if f["code"] != "few_rows"]
    assert (finding["code"], "nothing" in finding["message"]) == ("known_by_absence", True)


def test_until_agreed_shows_more_of_an_empty_image_but_keeps_to_a_budget(model):
    row = {"image": encoded(spotted(None, np.random.default_rng(4))[0])}
    [plain], [agreed] = model.explain(row), model.explain(row, until_agreed=True)
    predicted, full = (
        p.probabilities["nothing"] for p in (agreed.masked_prediction, agreed.full_prediction)
    )
    assert plain.masked_prediction.probabilities["nothing"] < full - 0.05 <= predicted
    assert set(plain.boxes) < set(agreed.boxes)
    assert [warning.code for warning in agreed.warnings] == ["extended"]
    assert len(model.explain(row, until_agreed=True, max_features=20)[0].boxes) == 20


def test_the_exported_networks_hold_no_path_of_the_machine_that_trained_them(folder):
    for file in (folder / "models/spots/1").glob("*.onnx"):
        assert b".py" not in file.read_bytes(), file.name


def test_the_effects_of_a_large_selection_take_bounded_work(model, monkeypatch):
    row, shown, run = (
        {"image": encoded(spotted("red", np.random.default_rng(9))[0])},
        [],
        Session.__call__,
    )

    def counting(session, *inputs):
        shown.append(inputs[0].shape[1] if inputs[0].dtype == np.uint8 else 0)
        return run(session, *inputs)

    monkeypatch.setattr(Session, "__call__", counting)
    [explanation] = model.explain(row, reasons=True, threshold=1e-20)
    assert len(explanation.reasons.items) == 64
    # The whole image twice, the sizes, and the effects.
    assert sum(shown) <= 2 * 64 + 128 + 256


def test_an_images_reasons_start_from_nothing_and_add_up(model):
    image, (x, y) = spotted("red", np.random.default_rng(1))
    row = {"image": encoded(image)}
    [explanation], [nothing] = (
        model.explain(row, reasons=True, toward="red"),
        model.predict(row, keep=[]),
    )
    reasons, first = explanation.reasons, explanation.reasons.items[0]
    assert reasons.base == pytest.approx(nothing.probabilities["red"])
    total = reasons.base + sum(item.effect for item in reasons.items)
    assert total == pytest.approx(explanation.masked_prediction.probabilities["red"])
    assert (first.feature, first.value, first.effect > 0) == (f"r{y // 8}c{x // 8}", None, True)
    assert "of the image" in first.text


def test_repainting_every_unselected_patch_changes_nothing(both):
    rng = np.random.default_rng(1)
    image, _ = spotted("red", rng, size=(101, 67))
    [explanation] = both.explain({"image": encoded(image)}, model="spots").json()["explanations"]
    repainted = Image.fromarray(rng.integers(0, 256, (67, 101, 3), dtype=np.uint8))
    for box in explanation["boxes"].values():
        repainted.paste(image.crop(box), box[:2])
    body = {"model": "spots", "instances": [{"image": encoded(repainted)}]}
    kept = both.post("/predict", json=body | {"keep": explanation["selected_features"]}).json()
    assert 0 < len(explanation["boxes"]) < 32
    assert kept["predictions"] == [explanation["masked_prediction"]]
    assert both.post("/predict", json=body).json()["predictions"] != [
        explanation["full_prediction"]
    ]
    nothing = both.post("/predict", json=body | {"keep": []}).json()["predictions"][0]
    assert nothing["probabilities"]["red"] == pytest.approx(1 / 3, abs=0.01)


def test_exif_rotation_is_honoured_and_boxes_are_upright(model):
    image, _ = spotted("blue", np.random.default_rng(2), size=(120, 72))
    exif = Image.Exif()
    exif[0x0112] = 6
    on_its_side = encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif)
    with_prefix = "data:image/png;base64," + encoded(image)
    assert model.explain({"image": on_its_side}) == model.explain({"image": with_prefix})


@pytest.mark.parametrize(
    ("mode", "colour", "form", "expected"),
    [
        ("L", 100, "JPEG", (100, 100, 100)),
        ("I;16", 100 * 257, "PNG", (100, 100, 100)),
        ("P", (10, 200, 30), "PNG", (10, 200, 30)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 128), "PNG", (127, 127, 127)),
        ("RGB", (10, 200, 30), "WEBP", (10, 200, 30)),
    ],
)
def test_every_mode_becomes_the_colour_it_shows(mode, colour, form, expected):
    opened = preprocessing.open_image(encoded(Image.new(mode, (300, 9), colour), form), LAYOUT)
    patches, _ = preprocessing.cut(opened, LAYOUT)
    assert abs(patches.astype(int) - expected).max() <= 3


def claiming_size(side):
    content = bytearray(base64.b64decode(encoded(Image.new("RGB", (8, 8)))))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return base64.b64encode(content).decode()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("http://127.0.0.1:1/cat.png", "URLs are not fetched"),
        ("%%%", "not valid base64"),
        (None, "must be base64"),
        (encoded(Image.new("RGB", (9, 9)), "BMP"), "not a JPEG, PNG or WebP"),
        (encoded(Image.effect_noise((64, 64), 50))[:2000], "damaged or cut short"),
        (encoded(Image.new("RGB", (4, 90))), "each side needs 8"),
        (claiming_size(8000), "over the limit"),
        (claiming_size(60_000), "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_image_is_pointed_at(both, value, message):
    good = both.get("/models/spots").json()["example"]
    [error] = both.explain(good, {"image": value}, model="spots").json()["errors"]
    assert error["pointer"] == "/instances/1/image"
    assert message in error["detail"]


def test_the_client_sends_files_bytes_in_batches_beside_a_table_model(both, model):
    file = io.BytesIO()
    spotted("red", np.random.default_rng(3))[0].save(file, "JPEG")
    rows = [{"image": file.getvalue()}] * 6
    with Client(both.url, "spots") as client:
        assert client.explain(rows, max_features=1) == model.explain(rows, max_features=1)
        assert client.explain(PENGUIN, model="penguins")[0].boxes is None


def test_a_folder_is_explained_with_overlays(folder, tmp_path, capfd):
    arguments = [folder / "models/spots", folder / "images/test", "--overlays", tmp_path]
    assert main(["explain", *map(str, arguments)]) == 0
    lines = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert (len(lines), lines[0]["file"]) == (45, "blue/0.PNG")
    drawn = Image.open(tmp_path / "red/0.PNG.png")
    assert drawn.size == (64, 64)
    assert ImageColor.getrgb(RAISES) in {colour for _, colour in drawn.getcolors(64 * 64)}


def test_a_plot_shows_a_patch_that_speaks_against_a_class_in_blue(model):
    image, _ = spotted("red", np.random.default_rng(1))
    [explanation] = model.explain({"image": encoded(image)}, reasons=True, toward="blue")
    ax = plots.overlay(explanation, encoded(image), ax=Figure().add_subplot())
    left, top, _, _ = explanation.boxes[explanation.reasons.items[0].feature]
    assert tuple(ax.images[0].get_array()[top, left]) == ImageColor.getrgb(LOWERS)
    assert "“blue”" in ax.get_title()


def test_strays_are_listed_and_a_missing_backbone_is_named(folder, tmp_path, capsys):
    with pytest.raises(InvaseError, match="--backbone"):
        train(folder / "images", out=tmp_path / "model", backbone=tmp_path)
    assert "notes.txt: not an image" in capsys.readouterr().err
    with pytest.raises(InvaseError, match="images of 0 class"):
        train(folder / "images/test/red", out=tmp_path / "model")
