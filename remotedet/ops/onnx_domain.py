"""The domain of the ONNX functions that the exporter inlines."""

DOMAIN = "remotedet"
OPSET = 18
HEADER = f'<domain: "{DOMAIN}", opset_import: ["": {OPSET}, "{DOMAIN}": 1]>'
