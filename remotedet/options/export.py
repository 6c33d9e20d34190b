"""The options of export."""

from dataclasses import dataclass

from remotedet.errors import UserError
from remotedet.options.parsers import flag, image_size, one_of, option, path


@dataclass(frozen=True)
class ExportOptions:
    format: str = option("onnx", one_of("onnx", "openvino"), "onnx or openvino")
    imgsz: tuple[int, int] | None = option(None, image_size, "input side, or height,width (the training samples')")
    device: str = option("cpu", one_of("cpu"), "tracing always runs on the CPU; the file runs anywhere")
    dynamic: bool = option(False, flag, "leave batch, height and width free")
    int8: bool = option(False, flag, "with openvino: quantise, calibrated on the train split of data=")
    data: str | None = option(None, path, "data YAML for int8 (the checkpoint's)")
    path: str | None = option(None, path, "root folder of that data, in place of the YAML's")
    verbose: bool = option(True, flag, "progress bars and summaries")

    def __post_init__(self) -> None:
        if self.int8 and self.format != "openvino":
            raise UserError("int8=True needs format=openvino.")
        if (self.data or self.path) and not self.int8:
            raise UserError("export uses data= and path= only to calibrate: add format=openvino int8=True.")
