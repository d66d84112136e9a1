"""Policies and episodes as files for other programs: ONNX models and Minari data sets."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # else onnxruntime reports to its makers
