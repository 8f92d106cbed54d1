import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import traci

from opencda_marl.envs import parallel_env
from tests.support import FLAGSHIP

THREAD_COUNT = 3


def test_concurrent_first_resets_do_not_replace_stdout_and_give_equal_results(monkeypatch, capsys):
    original_stdout = sys.stdout
    observed_streams = []
    original_connect = traci.connect

    def record_and_connect(*args, **kwargs):
        observed_streams.append(sys.stdout)
        return original_connect(*args, **kwargs)

    monkeypatch.setattr(traci, "connect", record_and_connect)
    barrier = threading.Barrier(THREAD_COUNT, timeout=120)

    def run_episode(env):
        barrier.wait()
        env.reset(seed=0)
        while env.agents:
            env.step(dict.fromkeys(env.agents, np.ones(1)))
        return env.summary

    with ExitStack() as stack, ThreadPoolExecutor(THREAD_COUNT) as executor:
        envs = [
            stack.enter_context(closing(parallel_env(FLAGSHIP, {"scenario.time.arrivals_s": 10})))
            for _ in range(THREAD_COUNT)
        ]
        summaries = list(executor.map(run_episode, envs))

    assert observed_streams
    assert all(stream is original_stdout for stream in [*observed_streams, sys.stdout])
    assert capsys.readouterr().out == ""
    assert summaries[0]["overall"]["vehicles"] > 0
    assert summaries == [summaries[0]] * THREAD_COUNT
