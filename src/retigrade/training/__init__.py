"""Networks, augmentation, the one training loop, and export. The only part that needs PyTorch."""

import os

# PyTorch reads this once. Without huge pages, page faults take half of a training step on a CPU.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
