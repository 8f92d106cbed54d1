from opencda_marl.cli import main
from opencda_marl.config.catalogue import list_shipped_files
from opencda_marl.config.loader import load_profile
from tests.support import FLAGSHIP


def test_list_prints_one_loadable_profile_name_per_line(capsys):
    assert main(["run", "--list"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert FLAGSHIP in names
    assert [load_profile(name).name for name in names] == list(list_shipped_files("profile"))
