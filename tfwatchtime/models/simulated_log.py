"""The log that `train` and `compare` use when they are given no files."""

from tfwatchtime.data.columns import SIMULATED_LOG_ROLES
from tfwatchtime.data.log import Log
from tfwatchtime.data.reading import read_log
from tfwatchtime.data.simulator import simulate
from tfwatchtime.registry.provenance import SIMULATED_SOURCE_LABEL


def read_simulated_log(*, test: bool | None = None) -> Log:
    """Returns the simulator's default log, labelled so that a version's provenance shows that it is simulated."""
    log = read_log(simulate(), test=test, columns=SIMULATED_LOG_ROLES)
    log.sources[0].label = SIMULATED_SOURCE_LABEL
    return log
