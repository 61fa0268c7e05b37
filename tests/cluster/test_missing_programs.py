import pytest

from tests.support.control_plane import find_programs


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_with_nothing_to_install_from_the_cluster_tests_skip_but_fail_in_ci(
    monkeypatch, tmp_path, ci, outcome
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    with pytest.raises(
        (pytest.skip.Exception, pytest.fail.Exception), match="micromamba, mamba or conda"
    ) as caught:
        find_programs(tmp_path)
    assert caught.type is outcome
