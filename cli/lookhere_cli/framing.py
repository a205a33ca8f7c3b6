"""The flags that say what coordinates mean."""

from lookhere_cli.flags import Flags


def add_arguments(flags: Flags) -> None:
    flags.add_argument(
        "--box-format",
        metavar="FORMAT",
        help="xywh (default), xyxy or cxcywh, in pixels; add -normalised for fractions of a side",
    )
    flags.add_argument(
        "--frame",
        choices=("upright", "stored"),
        default="upright",
        help="stored: regions refer to the pixels before EXIF orientation",
    )
