"""HRSC2016 XML. Every object is a `ship`, unless the data YAML gives its `Class_ID` another meaning."""

from xml.etree.ElementTree import Element

from remotedet.data.labels.collector import Collector
from remotedet.data.labels.xml_file import XmlFormat, is_difficult, rotated_box


def _add_object(item: Element, collector: Collector) -> None:
    corners = rotated_box(item, ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang"))
    class_id = item.findtext("Class_ID", "").strip()
    collector.add(corners, collector.class_named(class_id if collector.knows(class_id) else "ship"), is_difficult(item))


read_hrsc = XmlFormat("HRSC2016", "HRSC_Image", "HRSC_Object", ("Img_SizeWidth", "Img_SizeHeight"), _add_object).read
