import gc
import os

import jax
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Tests and the commands they start share compilations, and leave the user's cache alone."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "jax")
    for name, value in (
        ("jax_compilation_cache_dir", folder),
        ("jax_persistent_cache_min_compile_time_secs", 0.1),
    ):
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(scope="session", autouse=True)
def trusted_files(tmp_path_factory):
    """The files that tests name are not remembered as the user's."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests spend their time compiling, so XLA optimises only for those marked `optimised`."""
    is_quick = not item.get_closest_marker("optimised")
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_quick)
    jax.config.update("jax_disable_most_optimizations", is_quick)


@pytest.fixture(scope="module", autouse=True)
def little_garbage_collection():
    """Python would otherwise keep scanning all that JAX has traced for earlier files."""
    gc.collect()
    gc.freeze()
