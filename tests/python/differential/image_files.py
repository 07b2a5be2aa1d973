"""Writes the kinds of PNG and JPEG that the encoders under test cannot."""

import struct
import zlib

import numpy as np

# For each pass of Adam7: its first row and column, and its steps down and across.
PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
PASSES += [(1, 0, 2, 1)]


def samples(*shape, bits=8, seed=0):
    values = np.random.RandomState(seed).randint(0, 2**bits, shape)
    return values.astype(np.uint8 if bits <= 8 else np.uint16)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(image, bits=8, interlaced=False, size=None, **chunks):
    """`chunks` come before the pixels. With a PLTE among them, `image` holds its indices."""

    def packed(row):
        digits = row.reshape(-1, 1) >> np.arange(bits)[::-1] & 1
        return b"\0" + np.packbits(digits.astype(np.uint8)).tobytes()

    parts = [image[y::dy, x::dx] for y, x, dy, dx in PASSES] if interlaced else [image]
    rows = b"".join(packed(row) for part in parts if part.size for row in part)
    height, width = size or image.shape[:2]
    color = 3 if "PLTE" in chunks else [0, 4, 2, 6][image.shape[2] - 1]
    header = struct.pack(">IIBBBBB", width, height, bits, color, 0, 0, interlaced)
    every = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(k.encode(), data) for k, data in every.items())


def segment(marker, data):
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + bytes(data)


def flat_jpeg(levels, adobe=None, size=(2, 3), precision=8):
    """One block of one colour, with a component for each of `levels`.

    `adobe` is the transform that Adobe's marker names: 0 for CMYK and 2 for YCCK.
    """
    ids = range(1, len(levels) + 1)
    bits = ""
    for level in levels:
        # Its mean's length in four bits, the mean, and a bit that ends the block.
        mean, length = level - 128, abs(level - 128).bit_length()
        bits += f"{length:04b}{mean + (2**length - 1) * (mean < 0):0{length}b}0"
    bits += "1" * (-len(bits) % 8)
    frame = struct.pack(">BHHB", precision, *size, len(levels))
    return b"".join([
        b"\xff\xd8",
        b"" if adobe is None else segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([adobe])),
        segment(0xDB, [0] + [8] * 64),
        segment(0xC0, frame + b"".join(bytes([i, 0x11, 0]) for i in ids)),
        segment(0xC4, [0x00, 0, 0, 0, 12] + [0] * 12 + list(range(12))),
        segment(0xC4, [0x10, 1] + [0] * 15 + [0]),
        segment(0xDA, [len(levels), *(byte for i in ids for byte in (i, 0)), 0, 63, 0]),
        int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0"),
        b"\xff\xd9",
    ])  # fmt: skip
