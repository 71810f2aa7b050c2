"""The settings of the processes that step environments."""

import dataclasses

from policygrad.settings import Positive, Settings, Whole, setting

# The variables that keep a process's libraries to one core. Simulators count their threads by loky's.
ONE_CORE = dict.fromkeys(
    ["PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT"], "1"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Processes(Settings):
    workers: Whole | None = setting(None, "Extra processes for environments. By default, as many as pay.")
    timeout: Positive = setting(300.0, "Seconds after which a silent worker counts as hung.")
    restarts: Whole = setting(0, "Times that a crashed or hung environment is replaced.")
