"""The node's process. It takes the flags of any manager."""

import ctrlrt
from ctrlrt.testing._node import kubelet, storage

if __name__ == "__main__":
    ctrlrt.run(storage.setup, kubelet.setup)
