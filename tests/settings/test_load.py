import pytest

from shoal.errors import SettingsError
from shoal.settings.load import load_settings


def test_load_settings_with_all_sources_prefers_flags_then_variables_then_file(tmp_path):
    config = tmp_path / "shoal.yaml"
    config.write_text("window: 100\ndetail: 1\nname: file\nsknn.k: 9\n")
    variables = {"SHOAL_WINDOW": "200", "SHOAL_NAME": "variable", "SHOAL_PORT": "tcp://other"}
    settings = load_settings(config, variables, ["window=300"], {"engine": "sknn", "name": None})
    assert (settings.window, settings.name, settings.detail) == (300, "variable", 1)
    assert settings.engine_options == {"sknn": {"k": 9}}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("windw=5", "did you mean window"),
        ("window=many", "setting window"),
        ("engine=best", "choose one of auto"),
        ("sknn.kk=5", "did you mean sknn.k"),
        ("max_age=15", "such as 15m"),
        ("window", "key=value"),
    ],
)
def test_load_settings_with_invalid_assignment_names_the_remedy(assignment, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(assignments=[assignment])


def test_load_settings_with_misspelled_variable_suggests_the_setting():
    with pytest.raises(SettingsError, match="did you mean window"):
        load_settings(environment={"SHOAL_WINDW": "200"})
