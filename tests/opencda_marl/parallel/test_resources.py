from opencda_marl.parallel.resources import count_available_cores


def test_cgroup_quota_limits_core_count(tmp_path):
    limit_file = tmp_path / "cpu.max"
    limit_file.write_text("50000 100000\n")
    assert count_available_cores(limit_file) == 1
