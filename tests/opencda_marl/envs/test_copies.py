"""Pickling and deep-copying of environments."""

import copy
import pickle
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

from opencda_marl.envs import FixedSlots, parallel_env
from sim_bridge.errors import InputError, RunError
from tests.support import FLAGSHIP

SHORT_EPISODE_OVERRIDES = {"scenario.time.arrivals_s": 8}
OVERRIDES_BY_CASE = {
    "default": {},
    "learn_path": {"agents.path_action": "learn_path"},
    "mixed_drivers": {"agents.population": {"learning": 0.4, "sumo": 0.3, "reservation": 0.3}},
}
COPY_FUNCTIONS = {
    "pickle": lambda env: pickle.loads(pickle.dumps(env)),
    "deepcopy": copy.deepcopy,
}


@pytest.fixture
def register_close():
    """A function that returns its environment, and closes it at the end of the test."""
    with ExitStack() as stack:
        yield lambda env: stack.enter_context(closing(env))


def run_steps(env, step_count, seed=0):
    """Return the results of at most `step_count` steps with seeded random actions."""
    rng = np.random.default_rng(seed)
    results = []
    while env.agents and len(results) < step_count:
        actions = {agent: rng.uniform(0, 1, 1) for agent in env.agents}
        if getattr(env, "env", env).layout.has_path_action:
            actions = {
                agent: {"speed": speed, "path": rng.integers(2)} for agent, speed in actions.items()
            }
        results.append(env.step(actions))
    return results


@pytest.mark.parametrize(
    ("case", "method", "wrapper"),
    [
        ("default", "pickle", FixedSlots),
        ("learn_path", "deepcopy", None),
        ("mixed_drivers", "pickle", None),
    ],
)
def test_copy_continues_the_episode_and_the_episode_sequence(register_close, case, method, wrapper):
    original = parallel_env(FLAGSHIP, SHORT_EPISODE_OVERRIDES | OVERRIDES_BY_CASE[case])
    original = register_close(wrapper(original, 16) if wrapper else original)
    original.reset(seed=7)
    run_steps(original, 12)
    copied = register_close(COPY_FUNCTIONS[method](COPY_FUNCTIONS[method](original)))

    def finish_and_restart(env):
        results = run_steps(env, 1000), env.reset()[0], run_steps(env, 10)
        env.close()
        return results

    expected = finish_and_restart(original)
    assert len(expected[0]) > 10
    np.testing.assert_equal(finish_and_restart(copied), expected)


def test_copy_whose_replay_diverges_must_be_reset(register_close, monkeypatch):
    original = register_close(parallel_env(FLAGSHIP, SHORT_EPISODE_OVERRIDES))
    original.reset(seed=7)
    run_steps(original, 12)
    copied = register_close(copy.deepcopy(original))
    original.close()
    backend = copied._simulation.backend
    simulate_decision = backend.simulate_decision
    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"call reset\(\)"):
        patch.setattr(
            backend,
            "simulate_decision",
            lambda vehicles, speeds: simulate_decision(vehicles, speeds - 0.01),
        )
        run_steps(copied, 1)
    copied.reset()
    assert len(run_steps(copied, 5)) == 5


def test_new_process_unpickles_the_environment_with_its_plugins(register_close, tmp_path):
    (tmp_path / "plugin.py").write_text("print('plug-in loaded')")
    overrides = SHORT_EPISODE_OVERRIDES | {"plugins": [str(tmp_path / "plugin.py")]}
    env = register_close(parallel_env(FLAGSHIP, overrides))
    code = "import pickle, sys; print(list(pickle.load(sys.stdin.buffer).reset(seed=3)[0]))"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(env))
    assert output.decode().splitlines() == ["plug-in loaded", str(list(env.reset(seed=3)[0]))]


def test_invalid_seed_is_rejected_and_close_ends_the_episode(register_close):
    slots = register_close(FixedSlots(parallel_env(FLAGSHIP, SHORT_EPISODE_OVERRIDES)))
    with pytest.raises(InputError, match="seed must be a non-negative integer, not -1"):
        slots.reset(seed=-1)
    slots.reset(seed=0)
    slots.close()
    assert slots.agents == slots.env.agents == []
