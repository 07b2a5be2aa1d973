"""Others' programs and public data, which are not ours to keep. They may lie beside the checkout,
and a test that needs one skips without it."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parents[3] / "shared"
DATA = FOLDER / "data"
FORMATS = DATA / "tf-formats"
REVIEWS = DATA / "movie_reviews.tar.gz"


def program(name):
    return next(FOLDER.glob(f"*/runnable/{name}"), FOLDER / name)
