import numpy as np
import pytest
from PIL import Image

from invase_service import InvaseError
from invase_service.modalities.image.preprocessing import ImageLayout
from invase_training.methods.image.class_folders import list_folder, read_images


def listing(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index in range(25):
            (root / folder / f"{index}.png").touch()
    return list_folder(root)


@pytest.mark.parametrize(
    ("folders", "classes", "audited"),
    [
        (["car", "train"], ["car", "train"], 0),
        (["car", "Train/2024", "test", "val"], ["Train", "car", "test", "val"], 0),
        (["train/car", "train/train", "test/train", "val/car"], ["car", "train"], 25),
    ],
)
def test_a_class_may_be_named_like_a_split(tmp_path, folders, classes, audited):
    found = listing(tmp_path, *folders)
    assert (found.classes, len(found.audited)) == (classes, audited)
    assert len(found.fitted) == 25 * len(folders) - audited


def test_training_scales_twelve_bit_images_as_serving_does(tmp_path, capsys):
    found = listing(tmp_path, "a", "b")
    for path, _ in found.fitted:
        Image.fromarray(np.full((2, 2), 200 << 4, np.uint16)).save(path)
    fitted, _ = read_images(found, ImageLayout(grid=1, patch_pixels=2, width=1, backbone=""), 0)
    assert fitted.patches.unique().tolist() == [200]
    assert "50 image(s) use only part of their 16-bit range" in capsys.readouterr().err


def test_splits_with_no_classes_are_not_taken_for_classes(tmp_path):
    with pytest.raises(InvaseError, match="do not look like classes"):
        listing(tmp_path, "train", "test")
