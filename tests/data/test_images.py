import numpy as np
import pytest
from PIL import Image

from leakgauge.data.folders import read_images

# Red, green, blue and white quarters: any turn or swap of channels shows.
COLOURS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
PICTURE = Image.fromarray(COLOURS).resize((64, 32), Image.Resampling.NEAREST)
GREY = PICTURE.convert("L")
DEEP = np.asarray(GREY).astype(np.uint16) * 257


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(path, exif=exif, quality=95)


def see_through(path):
    pixels = np.array(PICTURE.convert("RGBA"))
    pixels[16:, 32:] = 0
    Image.fromarray(pixels).save(path)


FORMS = {
    "turned.JPG": (turned, PICTURE),
    "turned.tif": (lambda path: PICTURE.rotate(90, expand=True).save(path, tiffinfo={0x0112: 6}), PICTURE),
    "cmyk.jpeg": (PICTURE.convert("CMYK").save, PICTURE),
    "palette.png": (PICTURE.convert("P").save, PICTURE),
    "alpha.png": (see_through, PICTURE),
    "plain.webp": (PICTURE.save, PICTURE),
    "plain.bmp": (PICTURE.save, PICTURE),
    "grey.png": (GREY.save, GREY),
    "deep.png": (Image.fromarray(DEEP).save, GREY),
    "deep.tif": (Image.fromarray(DEEP.astype(">u2")).save, GREY),
    "deep.pgm": (Image.fromarray(DEEP).save, GREY),
    "fractions.tiff": (Image.fromarray(DEEP.astype(np.float32) / 65535).save, GREY),
}


@pytest.mark.parametrize("name", FORMS)
def test_an_image_is_the_picture_that_a_viewer_shows(name, tmp_path):
    save, shown = FORMS[name]
    save(tmp_path / name)
    images, unreadable = read_images(tmp_path, "--data")
    assert not unreadable and images.files[0].size == (32, 64) and images[0].size == (64, 32)
    centres = np.asarray(images[0], int) - np.asarray(shown.convert("RGB"))
    assert np.abs(centres[8::16, 16::32]).max() <= 6
