import os

from hypothesis import HealthCheck, settings

from support import SHARED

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
