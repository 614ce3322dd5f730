"""The `teams` study."""

import json

import baselines
from baselines.benchmark.studies import teams


def test_study_results_match_evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(teams, "SIZES", (1, 2))
    monkeypatch.setattr(teams, "LOSSES", (0.0, 1.0))
    teams.run_study(tmp_path, episodes=2, seed=1, workers=1)
    stored = json.loads((tmp_path / "teams.json").read_text())
    no_radio_mean = baselines.evaluate("nominal", teams.TEAM, 2, 1, message_loss=1.0).returns.mean()
    assert stored["message_loss"]["found"]["nominal"][-1]["mean"] == no_radio_mean
    assert stored["gaps"][teams.TEAM]["no radio"]["mean"] == no_radio_mean
    assert (tmp_path / "teams.png").stat().st_size > 10_000
    assert "one controller" in capsys.readouterr().out
