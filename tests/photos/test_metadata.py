"""EXIF is written and read here by hand and by tifffile, since Pillow's own handling of it is what spoils it."""

import base64
import struct
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from nuwa_lip_diffusers.photos import Photo, read_photo

pillow_heif.register_heif_opener()
SUFFIXES = ["jpg", "png", "tif", "webp", "avif", "heic"]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
CREDIT = "© 2024 Müller".encode()
PREVIEW = b"\xff\xd8\xff\xe0" + np.random.default_rng(0).bytes(300)
ENCODED = base64.b64encode(PREVIEW).decode()
LONG_TEXT = "a long story " * 6500
WIDTHS = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 7: 1, 10: 8}
NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xap": "http://ns.adobe.com/xap/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "GCamera": "http://ns.google.com/photos/1.0/camera/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "new": "urn:a-maker-of-tomorrow",
}


def directory(entries, offset, order):
    """`entries` maps a tag to its type and bytes, or to further entries."""
    table, values = struct.pack(order + "H", len(entries)), b""
    start = offset + 6 + 12 * len(entries)
    for tag, entry in sorted(entries.items()):
        pointer = struct.pack(order + "I", start + len(values))
        if isinstance(entry, dict):
            values += directory(entry, start + len(values), order)
            entry = (4, pointer)
        kind, data = entry
        values += data + b"\0" * (len(data) % 2) if len(data) > 4 else b""
        table += struct.pack(order + "HHI4s", tag, kind, len(data) // WIDTHS[kind], pointer if len(data) > 4 else data)
    return table + bytes(4) + values


def exif_of(entries, order="<"):
    return b"Exif\0\0" + (b"II*\0\x08\0\0\0" if order == "<" else b"MM\0*\0\0\0\x08") + directory(entries, 8, order)


def stored_tags(path):
    """The type and value of each tag, in whichever directory."""
    with Image.open(path) as image:
        data = path.read_bytes() if image.format == "TIFF" else image.info["exif"].removeprefix(b"Exif\0\0")
    order, found = "<" if data[:2] == b"II" else ">", {}
    offsets = list(struct.unpack_from(order + "I", data, 4))
    for offset in offsets:
        for at in range(offset + 2, offset + 2 + 12 * struct.unpack_from(order + "H", data, offset)[0], 12):
            tag, kind, count, pointer = struct.unpack_from(order + "HHII", data, at)
            offsets += [pointer] if tag in (0x8769, 0x8825, 0xA005) else []
            start = pointer if count * WIDTHS[kind] > 4 else at + 8
            value = data[start : start + count * WIDTHS[kind]]
            found[tag] = kind, struct.unpack(f"{order}{2 * count}i", value) if kind in (5, 10) else value
    return found


def xmp_of(attributes="", elements=""):
    declared = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    description = f"<rdf:Description {attributes}>{elements}</rdf:Description>"
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {declared}>{description}</rdf:RDF></x:xmpmeta>'.encode()


def iptc_of(**fields):
    return b"".join(struct.pack(">BBBH", 0x1C, 2, int(name[1:]), len(data)) + data for name, data in fields.items())


def described(picture, tmp_path, texts=None, **options):
    chunks = PngImagePlugin.PngInfo()
    for key, text in (texts or {}).items():
        chunks.add_itxt(key, text, zip=True)
    picture.save(tmp_path / "in.png", pnginfo=chunks, **options)
    return read_photo(tmp_path / "in.png")


SAVES = {
    **{suffix: (suffix, Photo.save) for suffix in SUFFIXES},
    **{f"pil {suffix}": (suffix, lambda photo, path: photo.to_pil().save(path)) for suffix in SUFFIXES},
    "compressed": ("tif", lambda photo, path: photo.to_pil().save(path, compression="tiff_lzw")),
}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("how", SAVES)
def test_exif_keeps_its_text_and_types(tmp_path, picture, how, order):
    comment = (7, b"ASCII\0\0\0a note")
    camera = {0x9286: comment, 0x9204: (10, struct.pack(order + "2i", 0, 3))}
    place = {2: (5, struct.pack(order + "6I", 48, 1, 6, 1, 0, 0)), 5: (3, b"\xff\xff")}  # the last is out of range
    entries = {0x8298: (2, CREDIT + b"\0"), 0x013B: (2, b"M\xfcller\0"), 0x8769: camera, 0x8825: place}
    suffix, save = SAVES[how]
    save(described(picture, tmp_path, exif=exif_of(entries, order)), tmp_path / f"out.{suffix}")
    save(read_photo(tmp_path / f"out.{suffix}"), tmp_path / f"again.{suffix}")
    tags = stored_tags(tmp_path / f"again.{suffix}")
    assert (tags[0x8298], tags[0x013B], tags[0x9286]) == (entries[0x8298], entries[0x013B], comment)
    assert (tags[0x9204], tags[2], tags[5]) == ((10, (0, 3)), (5, (48, 1, 6, 1, 0, 0)), place[5])


def test_a_unicode_comment_follows_the_byte_order_of_a_tiff(tmp_path, picture):
    entries = {0x8769: {0x9286: (7, b"UNICODE\0" + "Grüße".encode("utf-16-be"))}}
    described(picture, tmp_path, exif=exif_of(entries, ">")).save(tmp_path / "out.tif")
    assert (tmp_path / "out.tif").read_bytes()[:2] == b"II"
    assert stored_tags(tmp_path / "out.tif")[0x9286][1][8:].decode("utf-16-le") == "Grüße"


def test_exif_survives_an_avif_that_is_turned(tmp_path, picture):
    turned = exif_of({0x0112: (3, b"\x06\0"), 0x8298: (2, b"x" * len(CREDIT) + b"\0")})
    picture.save(tmp_path / "in.avif", exif=turned)
    (tmp_path / "in.avif").write_bytes((tmp_path / "in.avif").read_bytes().replace(b"x" * len(CREDIT), CREDIT))
    read_photo(tmp_path / "in.avif").save(tmp_path / "out.png")
    assert stored_tags(tmp_path / "out.png")[0x8298] == (2, CREDIT + b"\0")


@pytest.mark.filterwarnings("ignore")
def test_no_damage_to_metadata_costs_the_photo(tmp_path, picture):
    camera = {0x9204: (10, bytes(8)), 0xA002: (3, b"@\0"), 0xA005: {1: (2, b"R98\0")}}
    sound = exif_of({0x8298: (2, CREDIT), 0x011A: (5, bytes(8)), 0x8769: camera, 0x8825: {0: (1, b"\2\3\0\0")}})
    random = np.random.default_rng(0)

    def damaged(data, start):
        data = np.frombuffer(data, np.uint8).copy()
        data[random.integers(start, len(data), 4)] = random.choice([0, 1, 5, 60, 255], 4)
        return data.tobytes()

    for trial in range(120):
        source, suffix = tmp_path / ("in.jpg", "in.webp")[trial % 2], ("jpg", "png", "tif")[trial % 3]
        picture.save(source, exif=damaged(sound, 10), xmp=damaged(xmp_of('xap:Rating="4"'), 0), quality=95)
        photo = read_photo(source)
        photo.save(tmp_path / f"out.{suffix}")
        photo.without_metadata().save(tmp_path / f"bare.{suffix}")
        assert np.array_equal(*(read_photo(tmp_path / f"{name}.{suffix}").pixels for name in ("out", "bare")))


def test_a_png_with_a_damaged_text_chunk_is_read(tmp_path, picture, rgb):
    described(picture, tmp_path, {"Title": "harbour", "Author": "me"})
    (tmp_path / "in.png").write_bytes((tmp_path / "in.png").read_bytes().replace(b"Title", b"Totle"))
    photo = read_photo(tmp_path / "in.png")
    assert np.array_equal(photo.pixels, rgb) and photo.metadata == {"Author": "me"}


@pytest.mark.parametrize("route", ["jpg", "pil jpg"])
@pytest.mark.parametrize("kind", ["EXIF", "XMP", "IPTC", "a comment"])
def test_metadata_too_long_for_jpeg_gives_way_field_by_field(tmp_path, picture, kind, route):
    story = {kind: LONG_TEXT}
    exif = exif_of({0x010E: (2, story.get("EXIF", "short").encode()), 0x8298: (2, CREDIT)})
    xmp = xmp_of('xap:Rating="4"', f"<dc:description>{story.get('XMP')}</dc:description>")
    iptc = iptc_of(n116=b"my notice") + iptc_of(n120=story.get("IPTC", "")[:30000].encode()) * 3
    picture.info = {"exif": exif, "xmp": xmp, "photoshop": {0x404: iptc}, "comment": story.get("a comment", "")}
    with pytest.warns(UserWarning, match=f"64 KB for {kind}"):
        SAVES[route][1](read_photo(picture), tmp_path / "out.jpg")
    with Image.open(tmp_path / "out.jpg") as saved:
        assert CREDIT in saved.info["exif"] and b'Rating="4"' in saved.info["xmp"]
        assert b"my notice" in saved.info["photoshop"][0x404]
    read_photo(picture).save(tmp_path / "out.png")
    assert (tmp_path / "out.png").stat().st_size > len(LONG_TEXT)


def test_a_resolution_that_no_format_holds_is_left_out(tmp_path, picture):
    picture.info["dpi"] = (4e9, 4e9)
    read_photo(picture).save(tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as saved:
        assert "dpi" not in saved.info


LEAKS = {
    "relighting": {"xmp": xmp_of(f'GCamera:RelitInputImageData="{ENCODED}"')},
    "face": {"xmp": xmp_of("", '<mwg-rs:Regions><rdf:Description mwg-rs:Name="SECRET"/></mwg-rs:Regions>')},
    "person": {"xmp": xmp_of("", "<Iptc4xmpExt:PersonInImage>SECRET</Iptc4xmpExt:PersonInImage>")},
    "layer": {"xmp": xmp_of("", '<photoshop:TextLayers><rdf:li photoshop:LayerText="SECRET"/></photoshop:TextLayers>')},
    "unknown": {"xmp": xmp_of('new:Anything="SECRET"', "<dc:title><new:Inside>SECRET</new:Inside></dc:title>")},
    "borrowed prefix": {"xmp": xmp_of("", '<dc:title xmlns:dc="urn:other">SECRET</dc:title><!-- SECRET -->')},
    "in a caption": {"xmp": xmp_of("", f"<dc:description>{base64.encodebytes(PREVIEW).decode()}</dc:description>")},
    "broken": {"xmp": xmp_of('new:Anything="SECRET"')[:-20]},
    "iptc": {"photoshop": {0x404: iptc_of(n116=b"me", n202=b"SECRET", n125=b"SECRET")}},
    "text": {"original": ENCODED, "note": "SECRET", "Comment": f"data:image/jpeg;base64,{ENCODED}"},
    "comment": {"comment": ENCODED.encode()},
    "exif": {"exif": exif_of({0x8769: {0x927C: (7, b"SECRET"), 0xEA1C: (7, b"SECRET"), 0x9286: (7, PREVIEW)}})},
}


@pytest.mark.parametrize("leak", LEAKS)
def test_only_what_is_known_to_be_harmless_is_carried_over(tmp_path, picture, leak):
    picture.info = dict(LEAKS[leak])
    for suffix in ("jpg", "png", "tif", "webp"):
        read_photo(picture).save(tmp_path / f"out.{suffix}")
        written = (tmp_path / f"out.{suffix}").read_bytes()
        assert not [
            trace for trace in (b"SECRET", b"SECRET".hex().encode(), ENCODED[:60].encode(), PREVIEW) if trace in written
        ]


def test_captions_credits_and_a_panoramas_geometry_stay(tmp_path, picture):
    title = '<dc:title><rdf:Alt><rdf:li xml:lang="ja">港 &amp; 朝</rdf:li></rdf:Alt></dc:title>'
    padded = xmp_of('GPano:ProjectionType="equirectangular" xap:Rating="4"', title).decode() + " " * 1_200_000
    described(picture, tmp_path, {"XML:com.adobe.xmp": padded}).save(tmp_path / "out.jpg")
    with Image.open(tmp_path / "out.jpg") as saved:
        description = ElementTree.fromstring(saved.info["xmp"]).find(".//rdf:Description", NAMESPACES)
    assert sorted(description.attrib.values()) == ["4", "equirectangular"]
    assert description.findtext("dc:title/rdf:Alt/rdf:li", namespaces=NAMESPACES) == "港 & 朝"


def test_iptc_passes_through_png_and_tiff(tmp_path, picture):
    iptc = iptc_of(n116=CREDIT)
    picture.info["photoshop"] = {0x404: iptc}
    photo = read_photo(picture)
    for name in ("a.png", "b.tif", "c.jpg"):
        photo.save(tmp_path / name)
        photo = read_photo(tmp_path / name)
    with Image.open(tmp_path / "c.jpg") as saved:
        assert saved.info["photoshop"] == {0x404: iptc}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stripping_keeps_only_colour(tmp_path, picture, suffix):
    picture.info = {"exif": exif_of({0x8298: (2, b"SECRET")}), "xmp": xmp_of('dc:source="SECRET"'), "Title": "SECRET"}
    picture.info |= {"comment": b"SECRET", "photoshop": {0x404: iptc_of(n116=b"SECRET")}, "icc_profile": SRGB.tobytes()}
    stripped = read_photo(picture).without_metadata()
    stripped.save(tmp_path / f"out.{suffix}")
    assert stripped.metadata == {"icc_profile": picture.info["icc_profile"]}
    assert b"SECRET" not in (tmp_path / f"out.{suffix}").read_bytes()


def test_stripping_keeps_a_cameras_mark_of_adobe_rgb(tmp_path, picture):
    camera = {0xA001: (3, b"\xff\xff"), 0xA005: {1: (2, b"R03\0")}, 0xA431: (2, b"SECRET")}
    described(picture, tmp_path, exif=exif_of({0x8769: camera})).without_metadata().save(tmp_path / "out.jpg")
    tags = stored_tags(tmp_path / "out.jpg")
    assert (tags[0xA001], tags[1]) == (camera[0xA001], (2, b"R03\0")) and 0xA431 not in tags


@pytest.mark.parametrize("route", ["avif", "pil avif", "pil heic"])
@pytest.mark.parametrize("points", [(9, 16), (9, 14), (12, 13)])
def test_a_colour_space_named_by_number_reaches_avif_and_heic(tmp_path, picture, points, route):
    picture.save(tmp_path / "in.heic", color_primaries=points[0], transfer_characteristics=points[1])
    suffix, save = SAVES[route]
    with Image.open(tmp_path / "in.heic") as opened:
        for source in (tmp_path / "in.heic", opened):
            save(read_photo(source), tmp_path / f"out.{suffix}")
            assert b"colrnclx" + struct.pack(">HH", *points) in (tmp_path / f"out.{suffix}").read_bytes()


def shown(path):
    """The first pixel, in sRGB, as LittleCMS shows it."""
    with Image.open(path) as image:
        profile = BytesIO(image.info["icc_profile"])
        return ImageCms.profileToProfile(image, profile, SRGB, outputMode="RGB").getpixel((0, 0))


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
def test_other_formats_get_a_profile_for_it_or_are_refused(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    red = np.full((8, 8, 3), (234, 51, 35), np.uint8)  # sRGB's red in Display P3, by CSS Color 4
    Photo(red, "RGB", {"cicp": (12, 13)}).save(path)
    assert shown(path) == pytest.approx((255, 0, 0), abs=6)
    Photo(np.full((8, 8, 1), 128, np.uint8), "L", {"gamma": 1.0}).save(path)
    assert shown(path) == pytest.approx((188, 188, 188), abs=1)  # half of the light
    with pytest.raises(ValueError, match="HDR"):
        Photo(red, "RGB", {"cicp": (9, 16)}).save(path)


def test_a_grey_profile_becomes_an_rgb_one_for_webp(tmp_path):
    Photo(np.full((8, 8, 1), 128, np.uint8), "L", {"gamma": 1.0}).save(tmp_path / "grey.tif")
    read_photo(tmp_path / "grey.tif").save(tmp_path / "out.webp")
    assert shown(tmp_path / "out.webp") == pytest.approx((188, 188, 188), abs=1)


def test_pillows_options_do_not_cost_a_pil_result_its_depth(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 65536, (8, 8, 3), np.uint16)
    result = read_photo(pixels).to_pil()
    result.save(tmp_path / "out.tif", compression="tiff_lzw", description="a scan")
    result.save(tmp_path / "out.png", dpi=(300, 300))
    with tifffile.TiffFile(tmp_path / "out.tif") as saved:
        assert np.array_equal(saved.asarray(), pixels) and saved.pages[0].description == "a scan"
    photo = read_photo(tmp_path / "out.png")
    assert np.array_equal(photo.pixels, pixels) and photo.metadata["dpi"] == pytest.approx((300, 300), abs=0.1)
