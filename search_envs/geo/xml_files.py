"""Parsing of XML files, without expanding entities."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree


def parse_xml(content: bytes, root_tag: str) -> Element:
    """Parse an XML document.

    Args:
        content: The bytes of the file.
        root_tag: The expected tag of the root element, without a namespace.

    Returns:
        The root element. All tags are stripped of their namespaces.

    Raises:
        ValueError: If `content` is not valid XML, declares entities or has another root.
    """
    try:
        document: Element = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are not followed") from None
    except ParseError as error:
        raise ValueError(f"it is not valid XML: {error}") from None
    for element in document.iter():
        element.tag = element.tag.rpartition("}")[2]
    if document.tag != root_tag:
        raise ValueError(f"its root element is <{document.tag}>; expected <{root_tag}>")
    return document
