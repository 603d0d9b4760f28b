from retigrade.photos.find import list_folder


def test_lists_photos_at_any_depth_and_passes_over_litter(tmp_path):
    photos = [".hidden.png", "B.JPG", "IM0001", "scan.heic", "deep/er/a.png"]
    for name in [*photos, "Thumbs.db", "._B.JPG", ".DS_Store", "labels.CSV", "DICOMDIR", "__MACOSX/B.JPG"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    listing = list_folder(tmp_path)
    assert listing.photos == [tmp_path / name for name in photos]
    assert len(listing.passed_over) == 7
