import io
import json
import tarfile

import datasets
import pytest
from PIL import Image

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


@pytest.mark.parametrize("size", [1, 10**12], ids=["downloaded", "streamed"])
def test_hub_id_with_a_folder_in_place_of_the_hub(tmp_path, monkeypatch, size):
    write_parquet(tmp_path / "test.parquet")
    files = {"test": str(tmp_path / "test.parquet")}
    builder = datasets.load_dataset_builder("parquet", data_files=files, cache_dir=str(tmp_path / "cache"))
    builder.info.download_size = size
    monkeypatch.setattr(streams.datasets, "load_dataset_builder", lambda *names: {("own/set", "big"): builder}[names])
    check("own/set/big:test")
    assert bool(list(tmp_path.rglob("*.arrow"))) == (size == 1)


def test_no_data(tmp_path):
    with pytest.raises(ValueError, match="found no photos"):
        open_dataset(tmp_path)
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        open_dataset(tmp_path / "missing")
