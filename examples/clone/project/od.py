"""A clone of od."""

import sys

if __name__ == "__main__":
    sys.exit("od: not written yet")
