"""What xcodebuild needs to sign for a device. The key's details come only from the environment."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from anescope.errors import InputError

TEAM_VARIABLE = "DEVELOPMENT_TEAM"
# The names that Fastlane's app_store_connect_api_key reads, so that one CI setup serves both.
KEY_VARIABLES = {
    "-authenticationKeyPath": "APP_STORE_CONNECT_API_KEY_KEY_FILEPATH",
    "-authenticationKeyID": "APP_STORE_CONNECT_API_KEY_KEY_ID",
    "-authenticationKeyIssuerID": "APP_STORE_CONNECT_API_KEY_ISSUER_ID",
}


@dataclass(frozen=True)
class Signing:
    arguments: tuple[str, ...] = field(repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def redacted(self, text: str) -> str:
        """xcodebuild begins its output with its own command line."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "[redacted]")
        return text


UNSIGNED = Signing(("CODE_SIGNING_ALLOWED=NO",))


def device_signing(team: str | None) -> Signing:
    team = (team or os.environ.get(TEAM_VARIABLE, "")).strip()
    where = "developer.apple.com/account shows it under Membership details"
    if not team:
        raise InputError(f"A device needs a team: pass --team ID or set {TEAM_VARIABLE}; {where}.")
    if not re.fullmatch(r"[A-Z0-9]{10}", team):
        raise InputError(f"A team ID is ten capitals and digits, not a name; {where}.")
    key = _key()
    return Signing(
        (
            "-allowProvisioningUpdates",
            "-allowProvisioningDeviceRegistration",
            *(word for pair in key.items() for word in pair),
            f"DEVELOPMENT_TEAM={team}",
        ),
        tuple(key.values()),
    )


def _key() -> dict[str, str]:
    """xcodebuild's options for an App Store Connect key; without one it uses Xcode's accounts."""
    key = {flag: os.environ.get(name, "").strip() for flag, name in KEY_VARIABLES.items()}
    if not any(key.values()):
        return {}
    if missing := [KEY_VARIABLES[flag] for flag, value in key.items() if not value]:
        raise InputError(f"The App Store Connect key is incomplete; set {' and '.join(missing)}.")
    flag = "-authenticationKeyPath"
    path = Path(os.path.expanduser(key[flag]))  # noqa: PTH111 (Path's version can raise)
    # The value stays out of the message: it may be the key itself, put there by mistake.
    if not os.path.isfile(path):  # noqa: PTH113 (Path's version raises on a long name, quoting it)
        raise InputError(f"{KEY_VARIABLES[flag]} names no file; set it to the path of the .p8 key.")
    return {**key, flag: str(path.absolute())}
