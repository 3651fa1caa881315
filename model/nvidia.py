"""What can be known of the machine's GPUs without the seconds that importing torch takes."""

from pathlib import Path


def has_driver() -> bool:
    return Path("/dev/nvidiactl").exists()
