"""Starts the simulators and the session that a profile needs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from opencda_marl.config.schema import Profile
from opencda_marl.display import Display
from opencda_marl.parallel.gc_tuning import raise_gc_threshold
from opencda_marl.parallel.stop_signals import StopSignalHandler
from opencda_marl.rollout.collector_pool import start_collector_pool
from opencda_marl.runs.traffic_inputs import TrafficInputs, load_traffic_inputs
from opencda_marl.training.session import Session


@contextmanager
def open_session(
    profile: Profile, worker_count: int, display: Display
) -> Iterator[tuple[Session, TrafficInputs]]:
    """Yield the session and its traffic inputs.

    After a stop signal, the session's methods raise StoppedBySignal.
    """
    display.print_message(f"Backend: {profile.backend_name}")
    display.print_message(f"Profile: {profile.name}, seed {profile.seed}, workers: {worker_count}")
    with (
        StopSignalHandler() as signal_handler,
        raise_gc_threshold(),
        _create_session(profile, worker_count, signal_handler.raise_if_signalled) as session,
    ):
        traffic = load_traffic_inputs(profile)
        for message in traffic.messages:
            display.print_message(message)
        yield session, traffic


@contextmanager
def _create_session(
    profile: Profile, worker_count: int, check_stop: Callable[[], None]
) -> Iterator[Session]:
    if profile.MARL.learner_entry.tabular:
        from opencda_marl.tabular.session import TabularSession

        with closing(TabularSession(profile, check_stop)) as session:
            yield session
    else:
        with start_collector_pool(profile, worker_count, check_stop) as pool:
            # Imported after the workers have started, so that all processes load torch at once.
            from opencda_marl.training.neural_session import NeuralSession

            yield NeuralSession(profile, pool)
