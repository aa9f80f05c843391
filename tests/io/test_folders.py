from pathlib import PureWindowsPath

from popout.io import folders


def test_pictures_of_images_on_several_windows_drives_have_different_paths(monkeypatch):
    monkeypatch.setattr(folders, "Path", PureWindowsPath)
    monkeypatch.setattr(folders, "_absolute", PureWindowsPath)
    pictures = folders.picture_paths(["C:/a/1.jpg", "D:/a/1.jpg", "//nas/share/1.jpg"], PureWindowsPath("out"))
    expected = ["out/C/a/1.jpg", "out/D/a/1.jpg", "out/nas/share/1.jpg"]
    assert [picture.as_posix() for picture in pictures] == [f"{name}.popout.png" for name in expected]
