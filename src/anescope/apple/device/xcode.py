"""Builds a project, runs its tests and collects what they attached."""

from __future__ import annotations

import contextvars
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from anescope.apple import host
from anescope.apple.child import ChildError, Finished, run_program
from anescope.apple.device import devices
from anescope.apple.device.config import Case, Config
from anescope.apple.device.devices import Phone
from anescope.apple.device.project import SCHEME, SPEC_NAME, Project
from anescope.apple.device.results import CaseResult, Results, Run, read_attachments
from anescope.apple.device.signing import UNSIGNED, Signing, device_signing
from anescope.errors import AnescopeError, UnavailableError
from anescope.phrases import count
from anescope.progress import announce

TIMEOUT_S = 3600.0

# What xcodebuild says, and what to do about it.
_OBSTACLES = {
    r"device is (locked|passcode protected)|Unlock .+ to Continue": (
        "The device is locked; unlock it, and keep it awake."
    ),
    r"Developer Mode (is )?disabled": (
        "Developer Mode is off; turn it on in Settings > Privacy & Security."
    ),
    r"not been explicitly trusted|certificate is not trusted": (
        "The device does not trust the developer; do so in Settings > General > VPN & Device "
        "Management."
    ),
    r"No Accounts?\b|No signing certificate|No profiles for|requires a development team": (
        "Xcode cannot sign for this team; sign in under Xcode > Settings > Accounts, or set an App "
        "Store Connect key."
    ),
    r"Unable to find a (destination|device) matching|Timed out waiting for all destinations": (
        "Xcode cannot reach the device; connect and unlock it, and install its iOS platform."
    ),
}


@dataclass(frozen=True)
class Bench:
    """A device that is ready, and the means to sign for it."""

    phone: Phone
    signing: Signing
    timeout_s: float = TIMEOUT_S


def prepare(
    device: str | None = None,
    *,
    simulator: bool = False,
    team: str | None = None,
    timeout_s: float = TIMEOUT_S,
) -> Bench:
    """Everything that can be refused before any model is converted or built."""
    devices.require_xcode("Running on a device")
    if not shutil.which("xcodegen"):
        raise UnavailableError("Running on a device needs XcodeGen; run `brew install xcodegen`.")
    phone = devices.choose(devices.known_phones(), device, simulator=simulator)
    if phone.simulator:
        return Bench(phone, UNSIGNED, timeout_s)
    signing = device_signing(team)
    devices.require_unlocked(phone)
    return Bench(phone, signing, timeout_s)


def run_project(project: Project, bench: Bench) -> Results:
    # Build products and result bundles may record the command line, so they do not outlive the run.
    with tempfile.TemporaryDirectory(prefix="anescope-") as scratch:
        session = _Session(project.path.absolute(), bench, Path(scratch))
        try:
            session.build()
            results = session.test_all(project.config)
        finally:
            session.save_log()
    named = replace(results.hardware, name=bench.phone.model or bench.phone.name)
    return replace(results, hardware=named, input_notes=project.notes)


class _Session:
    def __init__(self, project: Path, bench: Bench, scratch: Path) -> None:
        self._project, self._bench, self._scratch = project, bench, scratch
        self._log_path = host.cache_folder("device") / "xcodebuild.log"
        self._transcript: list[str] = []

    def build(self) -> None:
        command = ["xcodegen", "generate", "--spec", str(self._project / SPEC_NAME)]
        self._require("XcodeGen", self._run("Generating the Xcode project", command))
        activity = "Building" if self._bench.phone.simulator else "Building and signing"
        self._require("The build", self._run(activity, self._xcodebuild("build-for-testing")))

    def test_all(self, config: Config) -> Results:
        """If a case ends the process, that is its result, and the tests go on after it."""
        total = len(config.cases)
        part, finished = self._test(0, total)
        if part is None:
            raise self._failure("The tests", finished)
        hardware, cases = part.hardware, list(part.cases)
        while rest := config.cases[len(cases) :]:
            if part is None or _obstacle(finished):
                reason = f"It did not run. {self._failure('The tests', finished)}"
                cases += [_lost(case, config, reason) for case in rest]
                break
            reason = f"The app crashed, hung or ran out of memory; see {self._log_path}."
            cases.append(_lost(rest[0], config, reason))
            if len(rest) > 1:
                part, finished = self._test(len(cases), total)
                cases += part.cases if part else ()
        return Results(hardware, tuple(cases))

    def save_log(self) -> None:
        self._log_path.write_text("\n".join(self._transcript), encoding="utf-8")

    def _test(self, first: int, total: int) -> tuple[Results | None, Finished]:
        bundle, exported = self._scratch / f"{first}.xcresult", self._scratch / f"{first}"
        finished = self._run(
            f"Testing {count(total - first, 'case')} on {self._bench.phone.name}",
            self._xcodebuild("test-without-building", "-resultBundlePath", str(bundle)),
            {"TEST_RUNNER_ANESCOPE_FIRST_CASE": str(first)},
        )
        exported.mkdir()
        export = ["xcrun", "xcresulttool", "export", "attachments", "--path", str(bundle)]
        collected = self._run("Collecting the results", [*export, "--output-path", str(exported)])
        return read_attachments(exported), finished if finished.status else collected

    def _xcodebuild(self, action: str, *arguments: str) -> list[str]:
        options = {
            "-project": str(self._project / f"{SCHEME}.xcodeproj"),
            "-scheme": SCHEME,
            "-configuration": "Release",
            "-destination": self._bench.phone.destination,
            "-derivedDataPath": str(self._scratch / "build"),
        }
        words = [word for pair in options.items() for word in pair]
        return ["xcodebuild", action, *words, *arguments, *self._bench.signing.arguments]

    def _run(
        self, activity: str, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> Finished:
        """What the program printed comes back without the secrets."""
        try:
            with _ticking(activity):
                done = run_program(command, timeout_s=self._bench.timeout_s, env=env)
        except ChildError as error:
            done = Finished(1, error.output, f"error: {str(error).rstrip('.')}; raise --timeout")
        output = self._bench.signing.redacted(f"{done.stdout}\n{done.stderr}")
        self._transcript.append(f"# {activity}\n{output}")
        return Finished(done.status, output, "")

    def _require(self, subject: str, finished: Finished) -> None:
        if finished.status:
            raise self._failure(subject, finished)

    def _failure(self, subject: str, finished: Finished) -> AnescopeError:
        if obstacle := _obstacle(finished):
            return UnavailableError(obstacle)
        errors = re.findall(r"\berror: (.+)", finished.stdout)
        cause = errors[0] if errors else finished.complaint if finished.status else "no results"
        return ChildError(f"{subject} failed ({cause.rstrip('.')}); see {self._log_path}.")


def _obstacle(finished: Finished) -> str | None:
    said = (text for pattern, text in _OBSTACLES.items() if re.search(pattern, finished.stdout))
    return next(said, None)


def _lost(case: Case, config: Config, reason: str) -> CaseResult:
    runs = tuple(Run(units, "error", reason) for units in config.compute_units)
    return CaseResult(case.name, runs, function=case.function, tags=case.tags or {})


@contextmanager
def _ticking(activity: str) -> Iterator[None]:
    """Announces the time that has passed, while this thread waits for a program."""
    start, stop = time.monotonic(), threading.Event()

    def tick() -> None:
        while not stop.wait(0.5):
            announce(f"{activity}, {time.monotonic() - start:.0f} s")

    announce(activity)
    ticker = threading.Thread(target=contextvars.copy_context().run, args=(tick,), daemon=True)
    ticker.start()
    try:
        yield
    finally:
        stop.set()
        ticker.join()
