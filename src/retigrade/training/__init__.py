"""Networks, augmentation, the one training loop, and export. The only part that needs PyTorch."""

import os

from retigrade.extras import require_extra

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

require_extra("train", "torch", "timm", "accelerate", "onnx", "onnxscript", "safetensors")
