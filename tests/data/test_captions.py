import pytest

from nuwa_lip_diffusers.data.captions import read_captions

EXPECTED = {"a.jpg": ["a café, at dusk"], "b.png": [""]}
CLEAN = 'file_name,text\na.jpg,"a café, at dusk"\nb.png,\n'
JSON_LINES = '{"file_name": "a.jpg", "text": "a café, at dusk"}\n\n{"text": null, "file_name": "b.png"}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        JSON_LINES,
        "sep=;\nfile_name;text\na.jpg;a café, at dusk\nb.png;\n;\n",
        "My prompts\n\n File Name \tPrompt\tnotes\n./a.jpg \ta café, at dusk\tx\nb.png\n",
        'text, file_name\n"a café, at dusk", a.jpg\n, b.png',
    ],
)
def test_tables_read_the_same_however_saved(tmp_path, content, newline, encoding):
    (tmp_path / "table").write_text(content, encoding, newline=newline)
    assert read_captions(tmp_path / "table") == EXPECTED


def test_any_script_and_windows_paths(tmp_path):
    (tmp_path / "table.csv").write_text("file_name,text\n海\\猫.jpg,قطة 🐈\n", "utf-8")
    assert read_captions(tmp_path / "table.csv") == {"海/猫.jpg": ["قطة 🐈"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("a.jpg,a cat\n", "no header"),
        ("file_name,text\na.jpg,a cat, asleep\n", "line 2 has more cells"),
        ('file_name,text\na.jpg,"a cat\nb.jpg,a dog\n', "line 2 has a stray or unclosed quote"),
        ('{"file_name": "a.jpg", "text": ["a cat", 1]}', "line 1: the file name and the texts must be strings"),
        ("file_name,text\na.jpg,a cat\na.jpg,a cat\na.jpg,a dog\n", "line 4 gives a.jpg a second text"),
        ("file_name,text\n,a cat\n", "line 2 has no file name"),
        ('{"file_name": "a.jpg"}', "line 1 needs the keys"),
        ('{"file_name": "a.jpg", "text": "a"}\n{"file', "line 2 is not one JSON object"),
    ],
)
def test_an_ambiguous_table_names_the_line(tmp_path, content, message):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_captions(tmp_path / "table.csv", several=False)


@pytest.mark.parametrize(
    ("text", "encoding"), [("рыжая кошка", "cp1251"), ("蓝色的天空", "gbk"), ("ネコ", "shift_jis")]
)
def test_an_unnamed_code_page_is_not_misread(tmp_path, text, encoding):
    (tmp_path / "table.csv").write_text(f"file_name,text\na.jpg,{text}\n", encoding)
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read_captions(tmp_path / "table.csv")
