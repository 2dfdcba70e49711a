"""Carries one host's state from one observation to the next."""

import math

from labeller.controller.config import Config
from labeller.controller.desired_state import compute_desired_state
from labeller.controller.observation import HardwareObservation, Observation
from labeller.controller.timer_limiter import TimerLimiter
from labeller.labels.plan import CurrentMetadata
from labeller.state import restore
from labeller.state.desired import DesiredState
from labeller.state.stored import truncate_time


class StateTracker:
    """Reads the stored state once. From then on its own copy is authoritative, also for a recreated Node."""

    def __init__(self, config: Config, metadata: CurrentMetadata, now: float) -> None:
        self._config = config
        self._initial_metadata = metadata
        state = restore.restore_state(metadata, config.node_name)
        state = restore.apply_boot_id(state, config.boot_id, truncate_time(now))
        state = state.copy_with(keeps_condition=config.keeps_condition)
        self._state = state if config.serials else restore.remove_stored_serials(state)
        # The last state that is known to be this machine's. While a driver loads, new GPUs enter the cache
        # before all of them can be compared.
        self._confirmed_state = self._state
        self._limiter = TimerLimiter()
        self._observation: Observation | None = None
        self._desired: DesiredState | None = None

    def update(self, hardware: HardwareObservation, metadata: CurrentMetadata, now: float) -> DesiredState:
        """Return the desired state at the time `now`. It is cached until an input changes or it expires."""
        observation = Observation(hardware, metadata, self._initial_metadata)
        if self._desired and observation == self._observation and now < (self._desired.deadline or math.inf):
            return self._desired
        is_same = hardware.inventory and restore.is_same_machine(self._confirmed_state, hardware.inventory)
        if is_same is False:
            self._state = restore.clear_hardware_state(self._state)
        desired = compute_desired_state(self._state, observation, self._config, now)
        self._state, self._observation = desired.state, observation
        if is_same is not None:
            self._confirmed_state = desired.state
        self._desired = desired._replace(omits_timers=self._limiter.update(desired.state, now))
        return self._desired
