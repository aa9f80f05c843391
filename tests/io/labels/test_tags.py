import pytest

from popout import InputError
from popout.io.labels.tags import read_tags

NAMES = ["a.jpg", "sub/b.jpg", "sub/c é.jpg", "x/d.jpg", "y/d.jpg"]
CLEAN = {"a.jpg": ["cat", "dog"], "sub/b.jpg": ["dog"], "sub/c é.jpg": ["dog"]}


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.jpg,cat\na.jpg,dog\nsub/b.jpg,dog\nsub/c é.jpg,dog\n",
        "\ufeffMy tags;;\r\n;;\r\nLabel ; note;IMAGE\r\n"
        "cat;x, y;A.JPG\r\n;;\r\nDog;;a.jpg\r\ndog ;;b.jpg\r\ndog;;c e\u0301\r\n",
        'image\tlabel\n"a.jpg"\tcat\n./a.jpg\tdog\nphotos\\sub\\b.jpg\tdog\n/home/me/sub/c é.jpg\tdog\na.jpg\tdog',
        'image,label\na.jpg,"cat; dog"\nb.jpg,dog\nc é.jpg,dog\n',
        'Filename,Tags\na.jpg,"cat, dog"\nb.jpg,dog\nc é.jpg,dog\n',
        "sep=;\nimage;label 1;label 2\na.jpg;cat;dog\nb.jpg;dog;\nc é.jpg;;dog\n",
    ],
)
def test_tags_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "tags.csv").write_bytes(text.encode())
    assert read_tags(tmp_path / "tags.csv", NAMES, errors := []) == CLEAN and not errors


def test_rows_that_fit_no_single_image_are_named(tmp_path):
    (tmp_path / "tags.csv").write_text("image,label\nd.jpg,cat\nz/b.jpg,cat\na.jpg,\nx/d.jpg,cat")
    assert read_tags(tmp_path / "tags.csv", NAMES, errors := []) == {"x/d.jpg": ["cat"]}
    assert [error.partition(", ")[2] for error in errors] == [
        "line 2: 2 images are named 'd.jpg'",
        "line 3: no images are named 'z/b.jpg'",
        "line 4: 'a.jpg' has no label",
    ]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"a.jpg,cat", "no header"),
        (b"image,label\na.jpg,caf\xe9", "UTF-8"),
        (b"image,label\na.jpg,cat,dog", "one row a tag"),
        (b'image,label\na.jpg,"nut, hex"', "one tag or several"),
        ("image,label\na.jpg,cat".encode("utf-16"), "UTF-8"),
    ],
)
def test_unclear_files_are_refused(content, reason, tmp_path):
    (tmp_path / "tags.csv").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        read_tags(tmp_path / "tags.csv", NAMES, [])
