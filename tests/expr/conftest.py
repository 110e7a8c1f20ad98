from tests.research.conftest import bench  # noqa: F401
