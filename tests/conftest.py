import os
import traceback

import pytest
from hypothesis import HealthCheck, settings

from support import SHARED, is_refused_ns3

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

if (SHARED / "data").is_dir():
    os.environ.setdefault("GRADWAVE_DATA_DIR", str(SHARED / "data"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Where ns-3 is not installed, a test that ends on the refusal of ns-3 is skipped. Any other failure stands."""
    report = yield
    if report.failed and call.excinfo and is_refused_ns3("".join(traceback.format_exception(call.excinfo.value))):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] or 0, "Skipped: needs ns-3")
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """A child process is kept only while the environment stays the same, and pytest changes this for every test."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    pytest_pyfunc_call()
