"""The settings of the processes that step environments."""

import dataclasses

from policygrad.settings import Positive, Settings, Whole, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Processes(Settings):
    workers: Whole | None = setting(None, "Extra processes for environments. By default, as many as pay.")
    timeout: Positive = setting(300.0, "Seconds after which a silent worker counts as hung.")
    restarts: Whole = setting(0, "Times that a crashed or hung environment is replaced.")
