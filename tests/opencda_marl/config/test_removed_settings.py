import pytest
import yaml

from opencda_marl.config.loader import load_profile
from opencda_marl.config.messages import iter_schema_fields
from opencda_marl.config.migrations import (
    REMOVED_LEARNER_SETTINGS,
    get_removed_setting,
    migrate_settings,
)
from opencda_marl.config.schema import build_profile_model
from sim_bridge.errors import InputError
from tests.support import FLAGSHIP


@pytest.mark.parametrize("name", REMOVED_LEARNER_SETTINGS)
def test_removed_key_in_an_override_or_a_profile_names_the_upgrade_step(name, tmp_path):
    key = f"MARL.pcmasac.{name}"
    with pytest.raises(InputError, match=f"the command line: {key}: was removed, .*delete the key"):
        load_profile(FLAGSHIP, {key: 1})
    file = tmp_path / "profile.yaml"  # No run.json is beside it, so it is not a stored profile.
    file.write_text(yaml.safe_dump({"extends": FLAGSHIP, key: 1}))
    with pytest.raises(InputError, match=rf"profile\.yaml: {key}: was removed"):
        load_profile(file)


def test_no_built_in_learner_has_a_removed_key():
    keys = dict(iter_schema_fields(build_profile_model()))
    assert not list(filter(get_removed_setting, keys))


def test_migration_keeps_present_values_and_the_keys_that_a_plugin_defines():
    stored = {
        "MARL": {
            "mappo": {"critic_input": "centralised", "team_gae_lambda": 0.5},
            "custom": {"team_gae_lambda": 0.5},
        }
    }
    assert migrate_settings(stored, kept_keys={"MARL.custom.team_gae_lambda"})["MARL"] == {
        "mappo": {"critic_input": "centralised"},
        "custom": {"team_gae_lambda": 0.5},
    }
    assert "team_gae_lambda" in stored["MARL"]["mappo"]
