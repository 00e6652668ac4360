"""One encoding for a picture however it comes, timm's own resizing, deep pixels, and files that cannot be read."""

import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from timm.data import create_transform

from elmhead.data import folders
from elmhead.data.encoders import Images, Unreadable, decoding
from elmhead.data.fitting import fitted_encoder
from elmhead.data.sources import Items

SMALL = Images((3, 16, 16), crop_mode="center")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def fitted(items, size=16):
    return fitted_encoder(Items("images", items), np.arange(len(items)), {"size": size}, None)


@given(
    size=st.tuples(st.integers(20, 90), st.integers(20, 90)),
    target=st.sampled_from([(32, 32), (24, 40), (33, 21)]),
    crop=st.sampled_from([0.875, 0.95, 1.0, 1.15]),
    mode=st.sampled_from(["center", "squash", "border"]),
    interpolation=st.sampled_from(["bicubic", "bilinear"]),
)
def test_resizing_is_timms(size, target, crop, mode, interpolation):
    picture = Image.fromarray(64 + noise(*size, 3) // 2)  # no overshoot to clip, which would depend on the order
    border = (51, 102, 153) if mode == "border" else (0, 0, 0)
    settings = {"crop_pct": crop, "crop_mode": mode, "interpolation": interpolation, "mean": (0.2, 0.4, 0.6)}
    expected = create_transform((3, *target), normalize=False, **settings)(picture).numpy()
    found = Images((3, *target), crop, interpolation, crop_mode=mode, border=border)([picture])[0]
    difference = np.abs(found.astype(int) - expected)
    assert difference.max() <= 2 and difference.mean() < 0.3  # rounding


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(403, 291), (402, 294)])  # with and without partial blocks
def test_a_large_photo_is_the_same_from_a_file_an_image_and_an_array(orientation, size, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(9, 13, 3)).resize(size).save(path := tmp_path / "a.jpg", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(path))
    expected = SMALL(np.asarray(upright)[None])[0]
    assert (
        np.abs(
            expected
            - create_transform(16, crop_pct=1, interpolation="bicubic", normalize=False)(upright).numpy().astype(int)
        ).mean()
        < 1
    )
    monkeypatch.setattr(decoding, "STRIP_PIXELS", 10_000)
    with Image.open(path) as image:
        for found in SMALL([path, image, upright, np.asarray(upright)]):
            np.testing.assert_array_equal(found, expected)
        assert image.size == size


def test_a_mistyped_exif_tag_does_not_hide_the_orientation(tmp_path):
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.fromarray(noise(16, 16, 3)).save(path := tmp_path / "a.jpg", exif=exif)
    expected = np.rot90(np.asarray(Image.open(path)), -1).transpose(2, 0, 1)
    for encoder in (SMALL, Images((3, 16, 16))):
        np.testing.assert_array_equal(encoder([path])[0], expected)


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [("u2", 0, 16), ("u2", 29_000, 1), ("i4", -1000, 4000), ("f4", 0, 1 / 255), ("f4", 20, 0.01)],
)
def test_deep_pictures_keep_their_contrast_by_every_route(dtype, low, step, tmp_path):
    tones = noise(6, 16, 16)
    deep, paths = (low + step * tones.astype(float)).astype(dtype), [tmp_path / f"{i}.tif" for i in range(6)]
    images = [Image.fromarray(pixels) for pixels in deep]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    encoder = fitted(paths)
    assert encoder.deep_range == fitted(deep).deep_range
    for route in (paths, images, deep, list(deep)):
        np.testing.assert_array_equal(encoder(route)[:, 0], tones)


def test_deep_colour_files_keep_all_their_bits(tmp_path):
    def part(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    tones = noise(3, 16, 16, 3)
    deep, paths = 100 + 3 * tones.astype(np.uint16), [tmp_path / f"{i}.png" for i in range(3)]
    header = b"\x89PNG\r\n\x1a\n" + part(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0))
    for pixels, path in zip(deep, paths, strict=True):
        lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
        path.write_bytes(header + part(b"IDAT", zlib.compress(lines)) + part(b"IEND", b""))
    encoder = fitted(paths)
    for route in (paths, [Image.open(path) for path in paths], deep):
        np.testing.assert_array_equal(encoder(route).transpose(0, 2, 3, 1), tones)


def test_hot_pixels_and_gaps_do_not_flatten_deep_pictures():
    tones = noise(8, 16, 16)
    deep = 20 + tones.astype(np.float32) / 10
    deep[0, 0, :2], deep[1], deep[2, 0, :2] = (1e6, 2e6), -9999, (np.nan, np.inf)
    encoder = fitted(deep)
    assert np.abs(encoder(deep)[3:, 0].astype(int) - tones[3:]).max() <= 2
    with pytest.raises(ValueError, match="far from the 20"):
        encoder(deep[3:] * 100)


def test_a_model_trained_on_bytes_reads_12_and_16_bits():
    tones = noise(1, 16, 16)
    for white in (255, 4095, 65535):
        np.testing.assert_array_equal(SMALL(np.rint(tones * (white / 255)).astype(np.uint16))[:, 0], tones)
    with pytest.raises(ValueError, match="from 0 to 255"):
        SMALL(tones / 255)


def test_pillows_limit_neither_refuses_a_photo_nor_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    Image.new("RGB", (40, 40), "red").save(tmp_path / "a.jpg")
    assert SMALL([tmp_path / "a.jpg"])[0, 0].min() > 250 and Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_every_failure_names_its_file(tmp_path):
    Image.fromarray(noise(40, 40, 3)).save(tmp_path / "a.png")
    whole, header = (tmp_path / "a.png").read_bytes(), b"IHDR" + struct.pack(">IIBBBBB", 16_000, 16_000, 8, 2, 0, 0, 0)
    (tmp_path / "cut.png").write_bytes(whole[:900])
    (tmp_path / "vast.png").write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    for name, cause in (("cut.png", "truncated"), ("vast.png", "250,000,000 pixels"), ("gone.png", "No such file")):
        with pytest.raises(Unreadable, match=f"{name}.*{cause}") as caught:
            SMALL([tmp_path / name])
        copied = pickle.loads(pickle.dumps(caught.value))
        assert (copied.path, str(copied)) == (tmp_path / name, str(caught.value))


def test_rare_formats_odd_names_and_a_link_back_up(tmp_path):
    (folder := tmp_path / "class").mkdir()
    (folder / "up").symlink_to(tmp_path)
    for suffix in ("jp2", "jpe", "tga", "pnm", "pcx", "sgi"):
        Image.new("RGB", (16, 16), (90, 90, 90)).save(folder / f"a.{suffix}")
    folder.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    source, labels = folders.read_classes(tmp_path)
    assert labels.tolist() == [r"caf\xe9"] * 6 and (SMALL(source.items) == 90).all()
