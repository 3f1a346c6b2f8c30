"""Raw files, HEIC, unusual bit depths, and the metadata that results inherit."""

import io
import struct
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from salnet import InputError
from salnet.data import read_map, read_mask, read_picture, read_stack
from salnet.data.directories import list_image_files
from tests.scenes import encode_image, generate_scene, save_image

PIXELS = generate_scene()[0]
IMAGE = Image.fromarray(PIXELS)


def encode_gray_tiff(values, bit_depth, tags=None):
    """An uncompressed TIFF, with samples packed as the specification describes."""
    bits = values[..., None] >> np.arange(bit_depth)[::-1] & 1
    packed = np.packbits(bits.reshape(len(values), -1), axis=1)
    data = (values.astype("<u2") if bit_depth == 16 else packed).tobytes()
    height, width = values.shape
    fields = {256: width, 257: height, 258: bit_depth, 259: 1, 262: 1, 273: 8, 278: height}
    fields |= {279: len(data), **(tags or {})}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, fields[tag]) for tag in sorted(fields))
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    return header + data + struct.pack("<H", len(fields)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("white", "bit_depth", "tags"),
    [
        (4095, 12, None),
        (4095, 16, {281: 4095}),
        (16383, 16, {281: 16383}),
        (65535, 16, {281: 4095}),
    ],
)
def test_tiff_is_scaled_by_its_bit_depth(white, bit_depth, tags):
    gray = np.arange(256).reshape(16, 16)
    file = encode_gray_tiff(np.rint(gray / 255 * white).astype(int), bit_depth, tags)
    assert np.array_equal(np.asarray(read_picture(file).rgb)[..., 0], gray)
    np.testing.assert_allclose(read_map(file), gray / 255, atol=2e-4)
    assert np.array_equal(read_mask(file)[9:], gray[9:] > 128)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.dng", encode_image(IMAGE, "TIFF", tiffinfo={254: 1, 50706: b"\1\4\0\0"})),
        ("a.tif", encode_image(IMAGE, "TIFF", tiffinfo={50706: b"\1\4\0\0"})),
        ("a.tif", encode_gray_tiff(np.zeros((2, 2), int), 8, {254: 1, 330: 8})),
        ("a.NEF", encode_image(IMAGE, "TIFF")),
        ("a.pef", b"MM\0*" + bytes(32)),
        ("a.jpg", b"II*\0\x10\0\0\0CR\2\0" + bytes(32)),
        ("a.jpg", b"\0\0\0\x18ftypcrx " + bytes(32)),
        ("a.jpg", b"FUJIFILMCCD-RAW " + bytes(32)),
    ],
    ids=range(8),
)
def test_raw_file_is_an_error(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    for read in (read_picture, read_mask, lambda path: read_stack(path, (8, 8))):
        with pytest.raises(InputError, match=f"{name}.*raw files are not read"):
            read(tmp_path / name)


def test_raw_file_is_listed_unless_it_has_a_jpeg(tmp_path):
    for name in ("a.CR2", "a.JPG", "b.dng"):
        (tmp_path / name).touch()
    assert [path.name for path in list_image_files(tmp_path)] == ["a.JPG", "b.dng"]


@pytest.fixture(scope="module")
def heic_file():
    """A portrait photograph as an iPhone stores it: in landscape, with a rotation."""
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6
    stored = np.ascontiguousarray(np.rot90(PIXELS))
    heif = pillow_heif.from_bytes("RGB", stored.shape[1::-1], stored.tobytes())
    options = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6}
    heif.save(file, exif=exif.tobytes(), quality=-1, chroma=444, full_range_flag=1, **options)
    return file.getvalue()


def test_heic_is_read_with_or_without_the_registered_opener(heic_file, monkeypatch):
    images = [read_picture(heic_file)]
    for registry in ("ID", "OPEN", "SAVE", "SAVE_ALL", "MIME", "EXTENSION"):
        monkeypatch.setattr(Image, registry, getattr(Image, registry).copy())
    pillow_heif.register_heif_opener()
    images += [read_picture(heic_file), read_picture(Image.open(io.BytesIO(heic_file)))]
    for image in images:
        assert np.abs(np.asarray(image.rgb, int) - PIXELS).max() <= 3
        assert image.color_chunks == ((b"cICP", bytes([12, 13, 0, 1])),)


def test_heic_without_the_extra_names_it(heic_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"HEIC.*'heif' extra"):
        read_picture(heic_file)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_valid_file_under_a_memory_limit_is_not_called_damaged(tmp_path):
    image = Image.new("L", (2500, 2500))
    paths = save_image(image, tmp_path / "a.png"), save_image(image, tmp_path / "a.webp", method=0)
    program = """
import resource, sys
from PIL import WebPImagePlugin
from salnet import InputError
from salnet.data import read_picture
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**24
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for path in sys.argv[1:]:
    try:
        read_picture(path)
    except InputError as error:
        print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", program, *paths], text=True)
    assert "a.png: out of memory while decoding\n" in output
    assert "a.webp: probably out of memory" in output


@pytest.mark.parametrize(
    ("image_format", "expected"), [("GIF", 3), ("WEBP", 3), ("PNG", 3), ("TIFF", 3), ("MPO", 1)]
)
def test_frame_count(image_format, expected):
    first, *others = (Image.new("RGB", (8, 8), color) for color in ("white", "red", "blue"))
    image = read_picture(encode_image(first, image_format, save_all=True, append_images=others))
    assert image.frame_count == expected
    assert np.min(image.rgb) > 250
    assert read_picture(encode_image(first, image_format)).frame_count == 1


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF"])
def test_dpi_is_kept_and_follows_the_orientation(image_format):
    exif = Image.Exif()
    for orientation, expected in ((1, (300, 150)), (6, (150, 300))):
        exif[274] = orientation
        image = read_picture(encode_image(IMAGE, image_format, dpi=(300, 150), exif=exif))
        result = Image.open(io.BytesIO(encode_image(image.rgb, **image.save_options)))
        assert result.info["dpi"] == pytest.approx(expected, abs=0.02)
    assert read_picture(encode_image(IMAGE, image_format)).save_options == {}


@pytest.mark.parametrize(
    "chunk",
    [
        b"cICP" + bytes([12, 13, 0, 1]),
        b"gAMA" + struct.pack(">I", 55556),
        b"cHRM" + struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
        b"sRGB\1",
    ],
    ids=lambda chunk: chunk[:4].decode(),
)
def test_png_color_chunks_are_kept_and_text_is_not(chunk):
    pnginfo = PngImagePlugin.PngInfo()
    pnginfo.add(chunk[:4], chunk[4:])
    pnginfo.add_text("Author", "private")
    file = encode_image(IMAGE, pnginfo=pnginfo)
    for image in map(read_picture, (file, Image.open(io.BytesIO(file)))):
        result = encode_image(image.rgb, **image.save_options)
        assert np.array_equal(image.rgb, PIXELS)
        assert chunk in result
        assert b"private" not in result
