"""Typed coordinates: degrees with optional minutes and seconds, UTM and MGRS, all on WGS 84.

PyGeodesy converts the text. It accepts values that are typing errors, such as 75 minutes or a
northing outside its latitude band, so this module checks the syntax and the ranges first.

`launch` and a last known position take (latitude, longitude), or text in one of these forms:

- Decimal degrees: `47.0025, 9.0025`, `47.0025 9.0025`, `N47.0025, E9.0025` or `47,0025 9,0025`.
- Degrees and minutes: `47°00.150'N, 9°00.150'E` or `N 47 00.150 E 9 00.150`.
- Degrees, minutes and seconds: `47°00'09"N 9°00'09"E`.
- UTM: `32T 500190 5205442`, `32T 0500190E 5205442N` or `32 north 500190 5205442`.
- MGRS or USNG: `32TNT0019005442` or `32T NT 001 054`, which denote the centre of their square.

The latitude comes first, unless both numbers have a hemisphere letter. The UTM letter is the
latitude band, and must match the northing. `N` also means the northern hemisphere. `S` is the band
from 32°N to 40°N if the northing fits it, and otherwise the southern hemisphere: from 49°S to 59°S,
write the band or `south`.
"""

import re
from typing import NamedTuple

POSITION_FORMS = (
    '"47.0025, 9.0025" (latitude first), "47°00.150\'N 9°00.150\'E", "32T 500190 5205442" or '
    '"32TNT0019005442"'
)
"""Examples of the accepted text, for error messages."""

_MAX_TEXT_LENGTH = 100
_BANDS = "CDEFGHJKLMNPQRSTUVWX"  # 8° each from 80°S, except that X has 12°.
_BAND_TOLERANCE = 0.5  # Degrees. A map sheet can extend past the edge of its band.
_MIN_BAND_S_NORTHING, _MAX_BAND_S_NORTHING = 3_490_000, 4_480_000  # 32°N to 40°N, ± 0.5°
_SYMBOLS = str.maketrans(
    dict.fromkeys("º˚", "°") | dict.fromkeys("′’‘´`", "'") | dict.fromkeys("″”“", '"') | {"−": "-"}
)
_NUMBER = r"\d+(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"""(?P<prefix>[NSEW])?\ ?(?P<sign>[-+])?
    (?P<degrees>{_NUMBER}) (?:\ ?°)?
    (?: (?:(?<=°)\ ?|[ :]) (?P<minutes>{_NUMBER}) (?:\ ?')?
        (?: (?:(?<=')\ ?|[ :]) (?P<seconds>{_NUMBER}) (?:\ ?(?:"|''))? )?
    )?
    \ ?(?P<suffix>[NSEW])?""",
    re.VERBOSE,
)
_BOUNDARY = re.compile(r" ?[,;/] ?| |(?<=[NSEW])(?=\d)|(?<=[\d°'\"])(?=[NSEW])")
_MGRS = re.compile(r"\d{1,2} ?(?P<band>[C-X]) ?[A-Z]{2} ?(?P<east>\d+)(?: (?P<north>\d+))?")
_UTM = re.compile(
    r"(?P<zone>\d{1,2}) ?(?P<band>NORTH|SOUTH|[C-X]),? (?:E ?)?(?P<east>\d{6,7}(?:\.\d+)?)"
    r"(?: ?M? ?E)?(?:, ?| )(?:N ?)?(?P<north>\d{1,8}(?:\.\d+)?)(?: ?M? ?N)?"
)


class _Angle(NamedTuple):
    """Signed degrees, the hemisphere's letter or "", and the count of numbers in the text."""

    degrees: float
    hemisphere: str
    number_count: int


def parse_position(text: str) -> tuple[float, float]:
    """Parse a typed position.

    Args:
        text: One of `POSITION_FORMS`. Hemisphere letters may precede or follow the numbers, and
            then the longitude may come first. An MGRS reference denotes its square's centre.

    Returns:
        (latitude, longitude) in degrees. Their ranges are not checked.

    Raises:
        ValueError: If `text` has none of these forms, is inconsistent or has two readings.
    """
    text = _normalize_text(text).strip("()[] ")
    if match := _MGRS.fullmatch(text):
        return _convert_mgrs(match)
    if match := _UTM.fullmatch(text):
        return _convert_utm(match)
    positions, cause = set(), f"expected a form such as {POSITION_FORMS}"
    for boundary in _BOUNDARY.finditer(text) if len(text) <= _MAX_TEXT_LENGTH else ():
        first, second = map(_ANGLE.fullmatch, (text[: boundary.start()], text[boundary.end() :]))
        if first and second:
            try:
                positions.add(_combine_angles(_convert_angle(first), _convert_angle(second)))
            except ValueError as error:
                cause = str(error)
    if len(positions) > 1:
        readings = " or ".join(map(str, sorted(positions)))
        raise ValueError(f"it could be {readings}: use decimal points, and one comma")
    if not positions:
        raise ValueError(cause)
    return positions.pop()


def parse_angle(text: str, hemispheres: str) -> float:
    """Parse a typed latitude or longitude.

    Args:
        text: Degrees, with optional minutes, seconds and hemisphere.
        hemispheres: "NS" for a latitude, or "EW" for a longitude.

    Returns:
        Signed degrees.

    Raises:
        ValueError: If `text` is not such an angle.
    """
    if not (match := _ANGLE.fullmatch(_normalize_text(text))):
        raise ValueError("expected degrees, such as 47.0025 or 47°00.150'N")
    angle = _convert_angle(match)
    if angle.hemisphere not in hemispheres:
        raise ValueError(f"expected the hemisphere {' or '.join(hemispheres)}")
    return angle.degrees


def _normalize_text(text: str) -> str:
    return " ".join(text.translate(_SYMBOLS).upper().split())


def _convert_angle(match: re.Match[str]) -> _Angle:
    from pygeodesy import parseDMS  # Imported on use, because it takes 0.3 s.

    numbers = [
        part.replace(",", ".") for part in match.group("degrees", "minutes", "seconds") if part
    ]
    marks = [mark for mark in match.group("prefix", "sign", "suffix") if mark]
    if len(marks) > 1:
        raise ValueError("an angle takes one sign or one hemisphere letter")
    if any("." in part for part in numbers[:-1]):
        raise ValueError("only the last of degrees, minutes and seconds can have decimals")
    if any(float(part) >= 60 for part in numbers[1:]):
        raise ValueError("minutes and seconds must be less than 60")
    sign = -1 if marks and marks[0] in "-SW" else 1
    degrees = sign * float(parseDMS(" ".join(numbers)))
    return _Angle(degrees, match["prefix"] or match["suffix"] or "", len(numbers))


def _combine_angles(first: _Angle, second: _Angle) -> tuple[float, float]:
    """Return (latitude, longitude), in the order that the hemisphere letters give."""
    if first.hemisphere and second.hemisphere:
        first, second = sorted([first, second], key=lambda angle: angle.hemisphere in "EW")
    elif first.number_count != second.number_count:
        raise ValueError("expected the latitude and the longitude in the same format")
    if first.hemisphere not in "NS" or second.hemisphere not in "EW":
        raise ValueError("expected a latitude with N or S, then a longitude with E or W")
    return first.degrees, second.degrees


def _convert_mgrs(match: re.Match[str]) -> tuple[float, float]:
    from pygeodesy import parseMGRS

    east, north = match["east"], match["north"] or ""
    if len(east + north) not in (4, 6, 8, 10) or (north and len(north) != len(east)):
        raise ValueError("an MGRS reference has 2 to 5 digits of easting, and as many of northing")
    try:
        latitude, longitude = parseMGRS(match[0].replace(" ", "")).toLatLon()[:2]
    except ValueError:
        raise ValueError("its MGRS zone or 100 km square does not exist") from None
    _require_in_band(latitude, match["band"])
    return float(latitude), float(longitude)


def _convert_utm(match: re.Match[str]) -> tuple[float, float]:
    """Read the letter as a latitude band; but N or S as a hemisphere if that band does not fit."""
    from pygeodesy import Utm

    zone, band = int(match["zone"]), match["band"]
    east, north = float(match["east"]), float(match["north"])
    if not (1 <= zone <= 60 and 1e5 <= east <= 9e5 and north <= 1e7):
        raise ValueError(
            "UTM needs a zone from 1 to 60, an easting from 100,000 to 900,000 m, "
            "then a northing of at most 10,000,000 m"
        )
    is_southern = band == "SOUTH" or band < "N"
    if band == "S":
        is_southern = not _MIN_BAND_S_NORTHING <= north <= _MAX_BAND_S_NORTHING
    latitude, longitude = Utm(zone, "S" if is_southern else "N", east, north).toLatLon()[:2]
    if band not in ("N", "S", "NORTH", "SOUTH"):
        _require_in_band(latitude, band)
    return float(latitude), float(longitude)


def _require_in_band(latitude: float, band: str) -> None:
    south = 8 * _BANDS.find(band) - 80
    north = 84 if band == "X" else south + 8
    if band not in _BANDS or not south - _BAND_TOLERANCE <= latitude <= north + _BAND_TOLERANCE:
        raise ValueError(f"it lies at latitude {latitude:.1f}, outside its latitude band {band}")
