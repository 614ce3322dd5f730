"""The parser for shapes in KML files and KMZ archives."""

import posixpath
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from search_envs.geo.shape_records import ShapePart, ShapeRecord, make_shape
from search_envs.geo.xml_files import parse_xml
from search_envs.grid_files.local_files import MAX_BYTES, prefix_errors, read_bytes

_MEMBER_TAGS = ("Placemark", "GroundOverlay", "PhotoOverlay")
_UNSUPPORTED_TAGS = ("Model", "Track", "MultiTrack")
_DATA_SUFFIXES = (".kmz", ".zip", ".json", ".geojson", ".shp", ".gpkg", ".gpx")


def read_kml_shapes(path: Path) -> Iterator[ShapeRecord]:
    """Read the members of a KML file, or of every KML file in a KMZ archive.

    Args:
        path: A file that ends in `.kml` or `.kmz`.

    Yields:
        Each placemark and overlay, and each other data file in an archive.

    Raises:
        ValueError: If the file or a member is invalid, or it links to a file outside the archive.
        OSError: If it cannot be read.
    """
    if path.suffix.lower() == ".kml":
        yield from _parse_document(read_bytes(path), "", ())
        return
    try:
        with zipfile.ZipFile(path) as archive:
            # macOS adds a resource fork for each file, under the same suffix.
            files = [item for item in archive.infolist() if "__MACOSX/" not in item.filename]
            documents = [item for item in files if item.filename.lower().endswith(".kml")]
            if sum(item.file_size for item in documents) > MAX_BYTES:
                raise ValueError(f"its KML files exceed the limit of {MAX_BYTES // 2**20} MiB")
            contents = [(item.filename, archive.read(item)) for item in documents]
    except zipfile.BadZipFile, zlib.error, RuntimeError:
        contents = []
    if not contents:
        raise ValueError("it is not a readable zip archive with a KML file in it")
    for name, content in contents:
        with prefix_errors(repr(name)):
            yield from _parse_document(content, name, [name for name, _ in contents])
    for item in files:
        if item.filename.lower().endswith(_DATA_SUFFIXES):
            yield ShapeRecord(item.filename, [], {}, "is a file in the archive that is not KML")


def _parse_document(
    content: bytes, name: str, archive_names: Collection[str]
) -> Iterator[ShapeRecord]:
    """Parse the file `name`. It may link only to `archive_names`, which the caller reads anyway."""
    document = parse_xml(content, "kml")
    for link in document.iter("NetworkLink"):
        target = unquote(link.findtext(".//href", "").strip())
        if posixpath.normpath(posixpath.join(posixpath.dirname(name), target)) not in archive_names:
            raise ValueError(
                "it has a NetworkLink, which is not followed: save the shapes themselves"
            )
    members = (element for element in document.iter() if element.tag in _MEMBER_TAGS)
    for number, member in enumerate(members, 1):
        yield _parse_member(member, member.findtext("name", "").strip() or f"shape {number}")


def _parse_member(member: Element, name: str) -> ShapeRecord:
    if member.tag != "Placemark":
        return ShapeRecord(name, [], {}, f"is a {member.tag}, which is a picture and not a shape")
    properties = {
        element.get("name", "").strip().lower(): element.findtext("value", element.text)
        for tag in ("Data", "SimpleData")
        for element in member.iter(tag)
    }
    with prefix_errors(repr(name)):
        parts = list(_parse_geometries(member))
    defects = [
        f"has a {element.tag}, which is not a point, a line or a polygon"
        for element in member.iter()
        if element.tag in _UNSUPPORTED_TAGS
    ]
    return ShapeRecord(
        name, parts, properties, next(iter(defects), "" if parts else "has no geometry")
    )


def _parse_geometries(parent: Element) -> Iterator[ShapePart]:
    """Yield the geometries among the descendants of `parent`."""
    for element in parent:
        if element.tag not in ("Point", "LineString", "LinearRing", "Polygon"):
            yield from _parse_geometries(element)
            continue
        holes = element.findall("innerBoundaryIs//coordinates")
        outlines = [item for item in element.iter("coordinates") if item not in holes]
        geometry_type = "Polygon" if element.tag == "LinearRing" else element.tag
        for outline in outlines or [Element("coordinates")]:
            lines = [_split_positions(item.text or "") for item in (outline, *holes)]
            yield ShapePart(make_shape(geometry_type, lines))


def _split_positions(text: str) -> list[list[str]]:
    joined = ",".join(part.strip() for part in text.split(","))  # Allow spaces after commas.
    positions = [position.split(",") for position in joined.split()]
    if any(len(list(filter(None, position))) > 3 for position in positions):
        raise ValueError("its coordinates must be longitude,latitude[,altitude], then a space")
    return positions
