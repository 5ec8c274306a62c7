import csv
import warnings

import pytest
from PIL import Image

from acshift_mm.output import Output
from acshift_mm.study.compare.comparison import FILES, Comparison
from acshift_mm.study.compare.plot import score_against_time


def runs(*values, items=None, left_out=(0, 0, 0), start=None):
    return [
        dict(metrics=dict(ap=value), starting_weights=start, train_seconds=60)
        | (dict(jackknife=dict(items=items, scores=dict(ap=list(left_out)))) if items else {})
        for value in values
    ]


def verdicts(**results):
    return Comparison(results, dict(ap="AP")).verdicts()[1:]


def test_paired_seeds_show_a_gain_that_their_spread_hides(tmp_path):
    results = dict(base=runs(0.3, 0.5, 0.4, items="a"), new=runs(0.319, 0.521, 0.42, items="a"))
    comparison = Comparison(results, dict(ap="AP"))
    assert "0.400 ± 0.100" in str(comparison)
    assert "AP +0.020, 95% interval +0.018 to +0.022: better." in str(comparison)
    assert verdicts(new=results["new"], base=results["base"])[0].endswith("-0.018: worse.")
    comparison.write(Output(tmp_path, FILES))
    base, new = csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines())
    # The t quantile for two degrees of freedom is 4.303.
    assert float(new["AP gain low"]) == pytest.approx(0.02 - 4.303 * 0.001 / 3**0.5, abs=1e-5)
    assert base["AP gain"] == ""


def test_a_gain_that_one_test_item_makes_is_not_shown():
    new = runs(0.42, 0.42, items="a", left_out=(0, 0.03, 0.03))
    assert verdicts(base=runs(0.4, 0.4, items="a"), new=new)[0].endswith("no difference shown.")


def test_runs_without_a_jackknife_or_on_other_items_say_so():
    base = runs(0.4, 0.5, items="a")
    assert "(over seeds alone)" in verdicts(base=base, new=runs(0.5, 0.6))[0]
    assert verdicts(base=base, new=runs(0.5, 0.6, items="b")) == [
        "new was scored on other test data, so it does not compare."
    ]


def test_users_text_stays_text(tmp_path):
    Comparison(dict(base=runs(0.4, start="=a|b.pth")), dict(ap="AP")).write(Output(tmp_path, FILES))
    assert ",'=a|b.pth," in (tmp_path / "comparison.csv").read_text()
    assert r"=a\|b.pth" in (tmp_path / "comparison.md").read_text()


@pytest.mark.parametrize("score", [0.0, 1e-17, 1.0])
def test_the_plot_has_sound_axes_for_equal_scores(score, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        Comparison(dict(a=runs(score, score), b=runs(score, score)), dict(ap="AP")).write(
            Output(tmp_path, FILES)
        )
        (panel,) = score_against_time(dict(AP=dict(a=[score])), dict(time=dict(a=[2.0]))).axes
    low, high = panel.get_ylim()
    assert 0 <= low <= score <= high <= 1 and high - low > 0.009
    assert panel.lines[-1].get_xydata().tolist() == [[2.0, score]]
    assert Image.open(tmp_path / "comparison.png").width > 500
