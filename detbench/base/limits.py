"""Input limits, set well above real use. docs/input.md lists them."""

from detbench.base.errors import DetbenchError

FILE_BYTES = 1 << 30
STREAMED_BYTES = 4 << 30  # of a file that is read in pieces
ARCHIVE_BYTES = 8 << 30
LINE_BYTES = 10_000
FOLDER_DEPTH = 8
LINKED_FILES = 1_000_000  # that links to folders add to an archive
FRAME_NUMBER = 1_000_000_000
# Whole numbers pass through float64, which is exact only below this.
WHOLE_NUMBER = 1 << 53
BOXES_PER_FRAME = 10_000
QUADS_PER_FRAME = 100_000  # an aerial image can hold tens of thousands of vehicles
MASK_SIDE = 50_000
PAIRS_PER_FRAME = 1_000_000
WAYMO_MATCHES_PER_FRAME = 30_000  # pairs that could match; its solver takes their square
OUTLINE_PIXELS = 1_000_000  # the way that a mask's polygons go from side to side
OBJECTS_PER_FILE = 40_000_000
MAP_CELLS = 400_000_000
FILLED_BOXES = 10_000_000
PROBLEMS_LISTED = 1_000
CLASSIFIER_CLASSES = 5_000
SLICES = 200


def check_size(where: str, size: int, limit: int) -> None:
    if size > limit:
        raise DetbenchError(f"{where} holds more than {limit >> 30} GiB, which is the limit")
