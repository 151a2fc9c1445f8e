from tests.standins.mac import mac  # noqa: F401
