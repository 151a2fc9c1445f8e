from tests.standins.mac import mac, not_a_mac  # noqa: F401
