"""The XMP properties that a result keeps: captions, credits, rights, dates, the camera, and a panorama's geometry."""

import re
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat

from .text import is_plain

ADOBE, IPTC = "http://ns.adobe.com/", "http://iptc.org/std/"
# The usual prefix: the namespace, and the names that are kept. A structure's fields must be listed too.
KEPT = {
    "x": ("adobe:ns:meta/", "xmpmeta|xapmeta|xmptk"),
    "xml": ("http://www.w3.org/XML/1998/namespace", "lang"),
    "rdf": ("http://www.w3.org/1999/02/22-rdf-syntax-ns#", "RDF|Description|Alt|Bag|Seq|li|about|parseType|resource"),
    "dc": (
        "http://purl.org/dc/elements/1.1/",
        "contributor|coverage|creator|date|description|identifier|language|publisher|relation|rights|source|subject"
        "|title|type",
    ),
    "xmp": (ADOBE + "xap/1.0/", "CreateDate|CreatorTool|Identifier|Label|MetadataDate|ModifyDate|Nickname|Rating"),
    "xmpRights": (ADOBE + "xap/1.0/rights/", "Certificate|Marked|Owner|UsageTerms|WebStatement"),
    "xmpMM": (ADOBE + "xap/1.0/mm/", "DocumentID|OriginalDocumentID"),
    "photoshop": (
        ADOBE + "photoshop/1.0/",
        "AuthorsPosition|CaptionWriter|Category|City|Country|Credit|DateCreated|Headline|ICCProfile|Instructions"
        "|Source|State|SupplementalCategories|TransmissionReference|Urgency",
    ),
    "lr": (ADOBE + "lightroom/1.0/", "hierarchicalSubject"),
    "tiff": (ADOBE + "tiff/1.0/", "Artist|Copyright|DateTime|ImageDescription|Make|Model|Software"),
    "exif": (
        ADOBE + "exif/1.0/",
        r"(GPS|DateTime|Exposure|Focal|ISO|Flash)\w*|FNumber|(Max)?ApertureValue|ShutterSpeedValue|MeteringMode"
        "|WhiteBalance|ColorSpace|UserComment|Fired|Return|Mode|Function|RedEyeMode",
    ),
    "exifEX": ("http://cipa.jp/exif/1.0/", r"Lens\w+|BodySerialNumber|CameraOwnerName|PhotographicSensitivity"),
    "aux": (ADOBE + "exif/1.0/aux/", r"Lens\w*|SerialNumber|OwnerName|Firmware"),
    "Iptc4xmpCore": (
        IPTC + "Iptc4xmpCore/1.0/xmlns/",
        r"CreatorContactInfo|Ci\w+|CountryCode|Location|IntellectualGenre|Scene|SubjectCode|\w+Accessibility",
    ),
    "Iptc4xmpExt": (
        IPTC + "Iptc4xmpExt/2008-02-29/",
        r"DigitalSourceType|Event|Location\w+|City|Country\w+|ProvinceState|Sublocation|WorldRegion",
    ),
    "plus": ("http://ns.useplus.org/ldf/xmp/1.0/", r"(Licens|Copyright|ImageCreator|ImageSupplier)\w*|DataMining"),
    "cc": ("http://creativecommons.org/ns#", "license|attributionName|attributionURL|morePermissions"),
    "GPano": ("http://ns.google.com/photos/1.0/panorama/", r"\w+(Pixels|Degrees)|ProjectionType|UsePanoramaViewer"),
}
PACKET = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{}<?xpacket end="w"?>'


def select_xmp(xmp: str | bytes) -> bytes:
    """Empty if it is not well-formed, since nothing in it can then be vouched for."""
    try:
        root = _parse(xmp)
        if not _is_kept(root.tag, _declarations(root)):
            return b""
        _prune(root, {})
    except (expat.ExpatError, RecursionError):
        return b""
    return _serialise(root)


def shorten_xmp(xmp: bytes, limit: int) -> bytes:
    """Without its longest properties, as many as it takes to fit in `limit` bytes."""
    root = _parse(xmp)
    descriptions = [child for parent in root.iter() if parent.tag.endswith(":RDF") for child in parent]
    properties = [(len(tostring(child)), parent, child) for parent in descriptions for child in parent]
    short_forms = [(len(value), parent, name) for parent in descriptions for name, value in parent.items()]
    longest_last: list[tuple[int, Element, Element | str]] = [*properties, *short_forms]
    longest_last.sort(key=lambda entry: entry[0])
    while len(xmp := _serialise(root)) > limit and longest_last:
        _, parent, longest = longest_last.pop()
        if isinstance(longest, Element):
            parent.remove(longest)
        elif not longest.startswith("xmlns"):
            del parent.attrib[longest]
    return xmp if len(xmp) <= limit else b""


def _parse(xmp: str | bytes) -> Element:
    """Names keep their prefixes: some readers look for the usual ones, and some writers forget to declare them."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    text = xmp if isinstance(xmp, str) else xmp.decode(errors="replace")
    parser.Parse(text[text.find("<") : text.rfind(">") + 1], True)  # writers pad it with zeros
    return builder.close()


def _serialise(root: Element) -> bytes:
    return PACKET.format(tostring(root, "unicode")).encode()


def _declarations(element: Element) -> dict[str, str]:
    return {name.partition(":")[2]: uri for name, uri in element.items() if name.partition(":")[0] == "xmlns"}


def _is_kept(name: str, namespaces: dict[str, str]) -> bool:
    prefix, _, local = name.rpartition(":")
    return any(
        (namespaces[prefix] == uri if prefix in namespaces else prefix == usual) and re.fullmatch(names, local)
        for usual, (uri, names) in KEPT.items()
    )


def _prune(element: Element, namespaces: dict[str, str]) -> None:
    declared = _declarations(element)
    namespaces = namespaces | declared
    known = {uri for uri, _ in KEPT.values()}
    element.attrib = {
        name: value
        for name, value in element.items()
        if (value in known if name.startswith("xmlns") else _is_kept(name, namespaces) and is_plain(value))
    }
    element[:] = [child for child in element if _is_kept(child.tag, namespaces | _declarations(child))]
    element.tail = None
    if not (element.text or "").strip() or not is_plain(element.text or ""):
        element.text = None
    for child in element:
        _prune(child, namespaces)
