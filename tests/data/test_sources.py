import gzip
import io
import json
import tarfile

import datasets
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from nuwa_lip_diffusers.data import open_dataset, streams

CAPTIONS = {"a": "a café, at night", "b": "", "c": 'the "third"'}
EXPECTED = [("a café, at night", 10), ('the "third"', 30)]  # b is corrupt


def photo(name, kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (10 * (1 + "abc".index(name)), 8)).save(file, kind)
    return file.getvalue()[:40] if name == "b" else file.getvalue()


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def write_parquet(path):
    rows = {"image": [{"bytes": photo(name), "path": None} for name in CAPTIONS], "caption": list(CAPTIONS.values())}
    datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image()).to_parquet(path)


def check(data):
    dataset = open_dataset(data)
    assert [(example.caption, read.size[0]) for example, read in dataset.photos()] == EXPECTED
    assert len(dataset.skipped) == 1
    assert list(dataset) == list(dataset) and len({example.name for example in dataset}) == 3


@pytest.fixture
def folder(tmp_path):
    for name in CAPTIONS:
        (tmp_path / f"{name}.png").write_bytes(photo(name))
    (tmp_path / "._a.png").write_bytes(b"macOS")
    return tmp_path


def test_jsonl(folder):
    lines = [json.dumps({"file_name": f"{name}.png", "text": text}) for name, text in CAPTIONS.items()]
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    check(folder)
    check(folder / "metadata.jsonl")
    (folder / "b.png").unlink()
    check(folder)
    (folder / "metadata.csv").write_text("file_name,text\n")
    with pytest.raises(ValueError, match="has both"):
        open_dataset(folder)


def test_csv_from_a_spreadsheet(folder):
    table = 'file_name;text\r\na.png;a café, at night\r\nb.png;\r\nc.png;"the ""third"""\r\n'
    (folder / "metadata.csv").write_bytes(table.encode("cp1252"))
    check(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_side_cars(folder, encoding):
    (folder / "a.txt").write_bytes("a café,\r\nat night\r\n".encode(encoding))
    (folder / "c.png.TXT").write_bytes(CAPTIONS["c"].encode(encoding))
    check(folder)


def test_only_the_train_split_of_a_folder_is_read(tmp_path):
    for split in "train", "test":
        (tmp_path / split).mkdir()
        (tmp_path / split / f"{split}.png").write_bytes(photo("a"))
    assert [example.name for example in open_dataset(tmp_path)] == ["train.png"]


def test_links_are_followed_once_and_other_files_ignored(folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    (root / "linked").symlink_to(folder)
    (root / "loop").symlink_to(root)
    (root / "backup.tar").touch()
    (root / "model.run").mkdir()
    (root / "model.run" / "samples.png").touch()
    assert [example.name for example in open_dataset(root)] == ["linked/a.png", "linked/b.png", "linked/c.png"]


def test_webdataset(tmp_path):
    first = {"a.mask.png": photo("c"), "a.jpg": photo("a", "JPEG"), "a.txt": CAPTIONS["a"].encode()}
    write_tar(tmp_path / "0.tar", first | {"b.png": photo("b"), "b.json": b"{broken"})
    write_tar(tmp_path / "1.tar", {"a.json": json.dumps({"caption": CAPTIONS["c"]}).encode(), "a.png": photo("c")})
    (tmp_path / "0.parquet").touch()
    check(tmp_path)
    check(tmp_path / "*.tar")


@pytest.mark.parametrize("length", [0, 3000])
def test_a_shard_that_was_cut_short_is_counted(tmp_path, length):
    path = tmp_path / "0.tar"
    write_tar(path, {"a.png": photo("a"), "b.txt": b"", "c.bmp": bytes(9000)})
    path.write_bytes(path.read_bytes()[:length])
    dataset = open_dataset(path)
    assert len(list(dataset.photos())) == (length > 0)
    assert "the damaged rest of 0.tar" in dataset.skipped


def test_parquet(tmp_path):
    write_parquet(tmp_path / "rows [1].parquet")
    check(tmp_path)


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """Makes `own/set/big` mean the test's folder, which the library reads as it would a repo."""
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    load = datasets.load_dataset_builder

    def serve(download_size=None):
        def load_folder(*names):
            assert names == ("own/set", "big")
            builder = load(str(tmp_path), cache_dir=str(tmp_path / ".cache"))
            builder.info.download_size = download_size
            return builder

        monkeypatch.setattr(streams.datasets, "load_dataset_builder", load_folder)

    return serve


@pytest.mark.parametrize("size", [1, 10**12], ids=["downloaded", "streamed"])
def test_hub_id(tmp_path, on_the_hub, size):
    write_parquet(tmp_path / "test.parquet")
    on_the_hub(size)
    check("own/set/big:test")
    assert bool(list(tmp_path.rglob("*.arrow"))) == (size == 1)
    with pytest.raises(ValueError, match="no split train, only test"):
        open_dataset("own/set/big")


def test_a_webdataset_on_the_hub_with_mixed_formats(tmp_path, on_the_hub):
    members = {"a.jpg": photo("a", "JPEG"), "a.txt": CAPTIONS["a"].encode(), "b.jpg": photo("b"), "b.txt": b""}
    write_tar(tmp_path / "0.tar", members | {"c.png": photo("c"), "c.txt": CAPTIONS["c"].encode()})
    on_the_hub()
    check("own/set/big")
    assert [example.name for example in open_dataset("own/set/big")] == [f"own/set/0/{row}" for row in range(3)]


def test_a_repo_with_a_loading_script_is_refused_and_not_run(tmp_path, on_the_hub):
    (tmp_path / f"{tmp_path.name}.py").write_text("raise SystemExit")
    on_the_hub()
    with pytest.raises(ValueError, match=r"scripts are no longer supported.*Parquet"):
        open_dataset("own/set/big")


PHOTOS, MASKS, TEXTS = [photo(name) for name in CAPTIONS], [photo("c")] * 3, list(CAPTIONS.values())


def as_images(files):
    return [file and {"bytes": file, "path": None} for file in files]


@pytest.mark.parametrize(
    "columns",
    [
        {"mask": MASKS, "image": PHOTOS, "text": TEXTS},
        {"conditioning_image": MASKS, "SegMap": MASKS, "scene": PHOTOS, "Caption": TEXTS},
        {"sketch": MASKS, "Image": PHOTOS, "text": ["", "", ""], "captions": [[text] for text in TEXTS]},
        {"image": [PHOTOS[0], None, PHOTOS[2]], "overlay": MASKS, "caption_id": list("xyz"), "image_caption": TEXTS},
        {"jpg": [PHOTOS[0], None, None], "png": [MASKS[0], *PHOTOS[1:]], "TEXT": TEXTS},
    ],
    ids=" ".join,
)
def test_columns_are_chosen_by_their_names(tmp_path, columns):
    pictures = {name: as_images(files) for name, files in columns.items() if isinstance(files[0], bytes)}
    table = datasets.Dataset.from_dict(columns | pictures)
    features = datasets.Features(table.features | dict.fromkeys(pictures, datasets.Image()))
    table.cast(features).to_parquet(tmp_path / "0.parquet")
    check(tmp_path)


@pytest.mark.parametrize(
    "columns",
    [
        {"caption": TEXTS, "url": list("xyz"), "md5": [b"1"] * 3, "jpg": [PHOTOS[0], None, PHOTOS[2]]},  # img2dataset
        {"image": as_images(PHOTOS), "json": [json.dumps({"Caption": text}) for text in TEXTS]},
        {"images": [[file] for file in as_images(PHOTOS)], "txt": [text.encode() for text in TEXTS]},
    ],
    ids=" ".join,
)
def test_parquet_from_other_tools(tmp_path, columns):
    parquet.write_table(pyarrow.table(columns), tmp_path / "0.parquet")
    check(tmp_path)


def test_parquet_without_photos(tmp_path):
    parquet.write_table(pyarrow.table({"URL": ["x"], "TEXT": ["y"]}), tmp_path / "0.parquet")
    with pytest.raises(ValueError, match=r"only URL, TEXT.*img2dataset"):
        list(open_dataset(tmp_path))


def test_a_parquet_shard_that_was_cut_short_is_counted(tmp_path):
    write_parquet(tmp_path / "0.parquet")
    (tmp_path / "1.parquet").write_bytes((tmp_path / "0.parquet").read_bytes()[:200])
    dataset = open_dataset(tmp_path)
    assert len(list(dataset.photos())) == 2 and "the damaged rest of 1.parquet" in dataset.skipped


def test_a_parquet_table_of_captions(folder):
    table = pyarrow.table({"file_name": [f"{name}.png" for name in CAPTIONS], "text": TEXTS})
    parquet.write_table(table, folder / "metadata.parquet")
    check(folder)
    check(folder / "metadata.parquet")


def test_a_webdatasets_masks_are_no_photos(tmp_path):
    members = {"a.png": MASKS[0], "a.jpg": photo("a", "JPEG"), "a.Caption.txt": TEXTS[0].encode()}
    members |= {
        "b.mask.png": MASKS[1],
        "c.depth.png": photo("a"),
        "c.image.png": photo("c"),
        "c.TXT": TEXTS[2].encode(),
    }
    write_tar(tmp_path / "0.tar", members)
    (tmp_path / "0.tar.gz").write_bytes(gzip.compress((tmp_path / "0.tar").read_bytes()))
    check(tmp_path / "0.tar")
    check(tmp_path / "0.tar.gz")


def test_a_folders_masks_are_no_photos(tmp_path):
    photos = ["a.jpg", "carnival_mask.jpg", "images/b.jpg", "masks/b.jpg", "masks/venice.png"]
    for name in [*photos, "a.mask.png", "a_Mask.png", "masks/b.png", "masks/a.jpg.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [example.name for example in open_dataset(tmp_path)] == photos


SEVERAL = ["a cat", "a kitten", "a pet"]


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "image,caption\na.png,a cat\na.png,\na.png,a kitten\na.png,a cat\n./a.png,a pet"},
        {"metadata.jsonl": json.dumps({"file_name": "a.png", "captions": SEVERAL})},
        {"metadata.jsonl": "\n".join(json.dumps({"file_name": "a.png", "text": text}) for text in SEVERAL)},
        {"a.txt": "a\ncat", "a.1.txt": "a kitten", "a.2.txt": "a pet", "a.3.txt": "not its own", "a.3.png": ""},
    ],
)
def test_several_captions_in_a_folder(tmp_path, files):
    for name, content in (files | {"a.png": ""}).items():
        (tmp_path / name).write_text(content)
    [example] = (example for example in open_dataset(tmp_path) if example.name == "a.png")
    assert list(example.captions) == SEVERAL and example.caption == "a cat"


@pytest.mark.parametrize(
    "columns",
    [
        {"image": PHOTOS[:1], "captions": [SEVERAL], "description": ["not a caption"]},
        {"image": PHOTOS[:1], **{f"caption_{index}": [text] for index, text in enumerate(SEVERAL)}},
        {"file_name": ["a.png"] * 3, "text": SEVERAL[::-1]},  # checkpoints know the last row as the caption
    ],
    ids=" ".join,
)
def test_several_captions_in_parquet(tmp_path, columns):
    parquet.write_table(pyarrow.table(columns), tmp_path / "metadata.parquet")
    assert [list(example.captions) for example in open_dataset(tmp_path)] == [SEVERAL]


def test_several_captions_in_a_webdataset(tmp_path):
    members = {"a.png": PHOTOS[0], "a.1.txt": b"a kitten", "a.txt": b"a cat", "a.2.txt": b"a pet", "b.png": PHOTOS[0]}
    write_tar(tmp_path / "0.tar", members | {"b.json": json.dumps({"captions": SEVERAL}).encode()})
    assert [list(example.captions) for example in open_dataset(tmp_path)] == [SEVERAL, SEVERAL]


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize(
    "mask", ["images/cats/1.mask.png", "images/cats/1.jpg_Mask.png", "images/cats/masks/1.png", "Masks/cats/1.png"]
)
def test_a_folders_masks_are_its_photos_regions(tmp_path, mask, table):
    painted = Image.new("L", (40, 20))
    painted.paste(255, (8, 4, 20, 10))
    for name in ("images/cats/1.jpg", "images/dogs/1.jpg", mask):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        painted.save(tmp_path / name)
    (tmp_path / "table.csv").write_text("file_name,text\nimages/cats/1.jpg,\nimages/dogs/1.jpg,")
    cat, dog = open_dataset(tmp_path / "table.csv" if table else tmp_path)
    [region] = cat.regions
    assert not dog.regions and region.label == ""
    assert Image.fromarray(region.mask((10, 20))).getbbox() == (4, 2, 10, 5)
    with pytest.raises(ValueError, match=r"\.png: the mask is 40 x 20 and the photo is 20 x 40"):
        region.mask((40, 20))


def test_no_data(tmp_path):
    with pytest.raises(ValueError, match="found no photos"):
        open_dataset(tmp_path)
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        open_dataset(tmp_path / "missing")
