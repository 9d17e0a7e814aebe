"""The layout of files of frames, for tests that tear or damage them."""

import struct

HEADER = 64


def whole_frames(data):
    """The byte range of each frame, up to one that is cut short."""
    ranges, at = [], 0
    while at + HEADER <= len(data):
        end = at + HEADER + struct.unpack_from("<I", data, at + 36)[0]
        if end > len(data):
            break
        ranges.append(range(at, end))
        at = end
    return ranges


def tear(path, random):
    """Appends the beginning of a frame, as a crash in the middle of a write leaves it."""
    data = path.read_bytes()
    ranges = whole_frames(data)
    if ranges and ranges[-1].stop == len(data):
        frame = random.choice(ranges)
        length = random.randrange(1, random.choice([HEADER, len(frame)]))
        with path.open("ab") as file:
            file.write(data[frame.start : frame.start + length])


def flip(path, position):
    with path.open("r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 0x10]))
