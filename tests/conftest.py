import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which are no part of this repository."""
    if not os.environ.get("REELCAP_TEST_DATA"):
        pytest.skip("REELCAP_TEST_DATA is not set")
    return Path(os.environ["REELCAP_TEST_DATA"])
