import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin

from salnet import InputError
from salnet.data import read_map, read_mask, read_picture
from tests.scenes import encode_image, generate_scene, save_image

PIXELS = generate_scene()[0]
GRAY = PIXELS[..., 0]
STORED = {  # how a camera stores an image under each EXIF orientation
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def read_rgb(source):
    return np.asarray(read_picture(source).composite_on_white()).astype(int)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_orientation(orientation, form):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {} if form == "TIFF" else {"quality": 100}
    file = encode_image(Image.fromarray(STORED[orientation](GRAY)), form, exif=exif, **options)
    for source in (file, Image.open(io.BytesIO(file))):
        assert np.abs(read_rgb(source) - GRAY[..., None]).max() <= 4


def test_odd_metadata_does_not_stop_an_image():
    tags = struct.pack("<HHIHxx", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    assert np.array_equal(
        read_rgb(encode_image(Image.fromarray(np.rot90(PIXELS)), exif=exif)), PIXELS
    )
    assert np.array_equal(read_rgb(encode_image(Image.fromarray(PIXELS), exif=b"garbage")), PIXELS)
    file = encode_image(Image.fromarray(GRAY), icc_profile=bytes(16) + b"GRAY")
    assert np.array_equal(read_rgb(file)[..., 0], GRAY)


def test_every_form_of_one_image(tmp_path):
    path, tensor = (
        save_image(PIXELS, tmp_path / "é a.png"),
        torch.from_numpy(PIXELS).permute(2, 0, 1),
    )
    forms = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path)]
    forms += [PIXELS, PIXELS / 255, PIXELS * np.uint16(257), np.asfortranarray(PIXELS)]
    forms += [tensor, tensor.numpy(), (tensor / 255).requires_grad_(), (tensor / 255).half()]
    forms += [encode_image(Image.open(path).convert(mode), "TIFF") for mode in ("CMYK", "RGBA")]
    for form in forms:
        assert np.array_equal(read_rgb(form), PIXELS)


def test_every_form_of_grayscale():
    gray16 = Image.fromarray(GRAY * np.uint16(257))
    forms = [
        GRAY,
        GRAY[..., None],
        *(encode_image(gray16, form) for form in ("PNG", "TIFF", "PPM")),
    ]
    forms += [encode_image(Image.fromarray(GRAY).convert(mode)) for mode in ("L", "P", "LA")]
    forms.append(encode_image(Image.fromarray(GRAY / np.float32(255)), "TIFF"))
    for form in forms:
        assert np.array_equal(read_rgb(form), np.dstack([GRAY] * 3))


def test_hidden_colors_do_not_show():
    mask = generate_scene()[1]
    expected = np.where(mask[..., None], PIXELS, 255)
    assert np.array_equal(read_rgb(np.dstack([PIXELS, mask * np.uint8(255)])), expected)
    keyed = Image.fromarray(PIXELS * mask[..., None])
    assert np.array_equal(read_rgb(encode_image(keyed, transparency=(0, 0, 0))), expected)


def test_the_callers_image_is_not_modified():
    image = Image.fromarray(PIXELS)
    image.info["note"] = "mine"
    read_picture(image).rgb.paste(0, (0, 0, 9, 9))
    assert image.info == {"note": "mine"}
    assert np.array_equal(image, PIXELS)


def encode_png_header(width, height):
    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(b"IDAT")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_image(Image.fromarray(PIXELS), "JPEG")[:-300], "truncated"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64), "damaged"),
        (b"some text", "not an image"),
        (b"", "not an image"),
        (encode_png_header(20_000, 13_000), "over the limit"),
        (encode_png_header(10**6, 10**6), "over the limit"),
        (encode_png_header(16_320, 12_240), "truncated"),  # a phone's 200 megapixels pass the limit
    ],
    ids=range(7),
)
def test_bad_files_name_the_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    before = Image.MAX_IMAGE_PIXELS
    with pytest.raises(InputError, match=rf"a\.jpg: .*{cause}"):
        read_picture(tmp_path / "a.jpg")
    assert before == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    "source",
    [
        PIXELS * 1.0,
        PIXELS.astype(int),
        np.zeros((5, 6, 7)),
        np.zeros(9),
        PIXELS[None],
        PIXELS[:0],
        3,
    ],
)
def test_ambiguous_input_says_what_to_pass(source):
    with pytest.raises(InputError, match=r"pass|no pixels"):
        read_picture(source)


MODES_BY_FORMAT = {
    "JPEG": ["L", "RGB", "CMYK"],
    "PNG": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"],
    "WEBP": ["RGB", "RGBA"],
    "AVIF": ["RGB", "RGBA"],
    "TIFF": ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "I;16"],
    "BMP": ["1", "L", "P", "RGB"],
    "GIF": ["L", "P"],
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", MODES_BY_FORMAT)
def test_any_size_mode_and_truncation_gives_the_image_or_an_error(form):
    rng = np.random.default_rng(list(MODES_BY_FORMAT).index(form))
    for mode in MODES_BY_FORMAT[form] * 4:
        height, width = rng.choice([1, 2, 3, 17, 64, 301], 2)
        file = encode_image(
            Image.fromarray(generate_scene(0, height, width)[0][..., 0]).convert(mode), form
        )
        for read in (read_rgb, read_map, read_mask):
            whole = read(file)
            assert whole.shape[:2] == (height, width)
            for end in rng.integers(len(file), size=3):
                try:
                    result = read(file[:end])
                except InputError:
                    continue
                assert np.array_equal(result, whole)  # only a trailer was lost


@pytest.mark.parametrize("form", MODES_BY_FORMAT)
def test_an_image_stays_usable_once_its_metadata_is_dropped(form):
    image = read_picture(encode_image(Image.new("RGB", (20, 10), "white"), form))
    assert np.asarray(image.scaled((8, 8))).min() > 250
    assert image.rgb.crop((0, 0, 4, 4)).info == {}


def test_a_png_with_megabytes_of_metadata():
    text, limit = PngImagePlugin.PngInfo(), PngImagePlugin.MAX_TEXT_CHUNK
    text.add_itxt("XML:com.adobe.xmp", "<rdf:li>ancestor</rdf:li>" * 200_000, zip=True)
    assert read_picture(encode_image(Image.new("RGB", (3, 2)), pnginfo=text)).size == (3, 2)
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK


def test_a_mask_of_ones_in_16_bit_color_is_not_taken_for_empty():
    def encode_chunk(content):
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    header = b"IHDR" + (2).to_bytes(4) + (1).to_bytes(4) + bytes([16, 2, 0, 0, 0])
    pixels = b"IDAT" + zlib.compress(bytes(7) + b"\0\1" * 3)
    with pytest.raises(InputError, match="16-bit color"):
        read_mask(b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, [header, pixels, b"IEND"])))
    assert not read_mask(encode_image(Image.new("RGB", (2, 1)))).any()
