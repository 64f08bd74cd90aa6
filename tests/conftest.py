from pathlib import Path

import pytest

PUBLIC_FILES = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def public_file():
    """Finds a public file, such as "data/cpmg.dps", or skips the test."""

    def find(name):
        path = PUBLIC_FILES / name
        if not path.exists():
            pytest.skip(f"the public file {name} is not here")
        return path

    return find
