import os

import pytest

# Each worker has one core, and a window must open without a display.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# With one usable core, `evaluate(workers=None)` never consults a timer to choose its workers.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
# NumPy reads these variables when it loads, so the functions below have their own imports.


def pytest_configure():
    from search_envs.utils.garbage_collection import configure_garbage_collector

    configure_garbage_collector()


@pytest.fixture
def temporary_registry():
    """Unregister the ids that a test registers."""
    from env_cases import unregister_user_envs

    yield
    unregister_user_envs()
