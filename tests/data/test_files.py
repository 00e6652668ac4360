"""Pictures, texts, arrays, splits and the official archives."""

import functools
import hashlib
import http.server
import io
import pickle
import tarfile
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import CIFAR10

from elmhead.data import archives
from elmhead.data.encoders import Images, Words
from elmhead.data.encoders.texts import word_hash
from elmhead.data.readers import ArrayFile, Cifar, Folder, Imdb
from elmhead.data.sources import Items, Zipped
from elmhead.data.splits import split

GREY = np.kron(np.array([[0, 80], [160, 240]], np.uint8), np.ones((16, 16), np.uint8))


def load(name, path, **settings):
    kind = {"arrays": ArrayFile, "cifar10": Cifar, "folder": Folder, "imdb": Imdb}[name]
    dataset = kind(name, path, **settings).read(0, path, ("images", "texts"))
    return dataset, np.concatenate(list(dataset.encoded(dataset.fit_encoder(), np.arange(len(dataset.labels)))))


def test_a_picture_reads_the_same_however_it_is_stored(tmp_path):
    plain, turned = Image.fromarray(GREY), Image.Exif()
    turned[0x0112] = 6
    forms = [plain.convert(mode) for mode in ("RGB", "RGBA", "LA", "P")] + [
        Image.fromarray(GREY.astype(np.uint16) * 257)
    ]
    forms.append(Image.fromarray(np.stack([np.zeros_like(GREY), 255 - GREY], 2)))  # black ink on nothing
    for number, form in enumerate(forms):
        form.save(tmp_path / f"{number}.png")
    plain.rotate(90).save(tmp_path / "turned.png", exif=turned)
    found = Images((3, 32, 32), crop_mode="center")([*sorted(tmp_path.iterdir()), plain, GREY])
    np.testing.assert_array_equal(found, np.broadcast_to(GREY, found.shape))


def test_folders_as_people_keep_them(pictures):
    root = pictures("photos")
    (root / "green").rename(root / "ze\N{COMBINING ACUTE ACCENT}ro 緑")
    (root / "red" / "0.png").rename(root / "red" / "ЖЁЛЬ.PNG")
    (root / "train").mkdir()
    (root / "red" / "1.png").rename(root / "train" / "only.png")
    for junk in (".DS_Store", "red/._2.png", "red/Thumbs.db", "red/notes.txt"):
        (root / junk).write_text("junk")
    dataset, x = load("folder", root)
    assert dataset.classes.tolist() == ["red", "train", "zéro 緑"]
    assert x.shape == (24, 3, 32, 32)


def test_given_splits_are_kept(pictures, tmp_path):
    for part, count in (("training_set", 10), ("val", 2), ("Test", 3)):
        pictures(f"set/{part}", count=count)
    dataset, _ = load("folder", tmp_path / "set")
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (20, 4, 6)


def test_bad_folders_name_the_cause(pictures, tmp_path):
    with pytest.raises(ValueError, match="only the class 'red'"):
        load("folder", pictures("one", ["red"]))
    with pytest.raises(ValueError, match="no subfolders"):
        load("folder", tmp_path / "one" / "red")
    (pictures("loose") / "red" / "0.png").rename(tmp_path / "loose" / "0.png")
    with pytest.raises(ValueError, match="0.png is in no class folder"):
        load("folder", tmp_path / "loose")
    for content, cause in ((b"", "it is empty"), (b"not a picture", "cannot identify")):
        (pictures("two") / "red" / "3.png").write_bytes(content)
        with pytest.raises(ValueError, match=rf"red.3\.png: {cause}"):
            load("folder", tmp_path / "two")


def test_words():
    words = Words.fitted([["It's good, GOOD<br />good 映画", "bad bad it's"]], vocabulary=4, length=3)
    assert words.words == [word_hash(word) for word in ("good", "it's", "bad")]
    assert words(["good bad unseen it's good", "", "bad"]).tolist() == [[3, 2, 1], [0, -1, -1], [3, -1, -1]]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_arrays_stream_from_an_npz(save, order, tmp_path):
    x, rows = np.arange(600.0).reshape(100, 2, 3), np.array([0, 31, 32, 99])
    save(tmp_path / "a.npz", x_train=np.asarray(x, order=order), y_train=np.arange(100) / 3)
    np.testing.assert_array_equal(
        np.concatenate(list(Zipped(tmp_path / "a.npz", "x_train").batches(16, rows))), x[rows]
    )
    assert load("arrays", tmp_path / "a.npz")[0].task == "regression"


@given(sizes=st.lists(st.integers(1, 60), min_size=2, max_size=8), seed=st.integers(0, 9))
def test_splits_are_stratified_and_disjoint_and_train_has_every_class(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    dataset = split("", {"train": (Items("arrays", labels), labels)}, "classification", 0.1, 0.2, [seed])
    assert sorted([*dataset.train, *dataset.val, *dataset.test]) == list(range(len(labels)))
    assert len(dataset.classes) == len(sizes)
    assert np.abs(np.bincount(labels[dataset.test], minlength=len(sizes)) - 0.2 * np.array(sizes)).max() <= 2.5


def pack(path, files):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_imdb_is_downloaded_checked_and_unpacked(server, tmp_path, monkeypatch):
    folders = ["train/pos", "train/neg", "train/unsup", "test/pos", "test/neg"]
    md5 = pack(
        tmp_path / "served" / "imdb.tar.gz", {f"aclImdb/{f}/{i}_7.txt": b"a film" for f in folders for i in (0, 1)}
    )
    monkeypatch.setattr(archives, "IMDB", (f"{server}/gone.tar.gz", md5))
    with pytest.raises(OSError, match=r"put it at .*data.gone\.tar\.gz"):
        load("imdb", tmp_path / "data")
    monkeypatch.setattr(archives, "IMDB", (f"{server}/imdb.tar.gz", "0" * 32))
    with pytest.raises(ValueError, match="has md5"):
        load("imdb", tmp_path / "data")
    monkeypatch.setattr(archives, "IMDB", (f"{server}/imdb.tar.gz", md5))
    assert load("imdb", tmp_path / "data")[0].labels.tolist() == ["neg", "neg", "pos", "pos"] * 2


def test_a_cifar_archive_placed_by_hand_is_accepted(server, tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(4, 3072), dtype=np.uint8)
    batch, meta = pickle.dumps({"data": pixels, "labels": [0, 1, 0, 1]}), pickle.dumps({"label_names": ["cat", "dog"]})
    files = {f"{CIFAR10.base_folder}/{name}": content for name, content in (("batch", batch), ("batches.meta", meta))}
    listing = [["batch", hashlib.md5(batch).hexdigest()]]
    facts = {"url": f"{server}/{CIFAR10.filename}", "tgz_md5": pack(tmp_path / "data" / CIFAR10.filename, files)}
    facts |= {
        "train_list": listing,
        "test_list": listing,
        "meta": CIFAR10.meta | {"md5": hashlib.md5(meta).hexdigest()},
    }
    for name, value in facts.items():
        monkeypatch.setattr(CIFAR10, name, value)
    dataset, x = load("cifar10", tmp_path / "data")
    assert dataset.labels[:2].tolist() == ["cat", "dog"]
    np.testing.assert_array_equal(x[:4].reshape(4, -1), pixels)
