import re
from dataclasses import replace

import numpy as np
from report_samples import compared
from studies import read_rows

from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.metrics.paired import Difference, differences, summarise_method
from trustseg.metrics.scoring import CaseScore
from trustseg.metrics.summary import Record
from trustseg.report.comparison.maps import PicturedCase
from trustseg.report.comparison.page import write_comparison
from trustseg.report.comparison.plots import plot_metrics, plot_referral
from trustseg.report.comparison.tables import glossary

ODD = r"=<b>a|b</b> $\oops{$ 50%_&"


def row(label, dice, ged, **others):
    records = [Record(f"c{n}", f"g{n}", {"ball": CaseScore(soft_dice=dice, ged=ged)}, n) for n in range(3)]
    return summarise_method(label, {0: records}, others.get("failures", {}), [(10, 1.0)], others.get("members", 1))


def test_the_best_is_bold_and_names_stay_text(tmp_path):
    rows = [row(ODD, 0.7, 0.1), row("[many]", 0.8, 0.3, members=5, failures={1: "It diverged."})]
    gaps = [Difference(ODD, "soft_dice", "[many]", -0.1, -0.25, 0.05)]
    page = write_comparison(tmp_path, rows, gaps, [], ["On three cases."], []).read_text(encoding="utf-8")
    markdown, latex = ((tmp_path / f"results.{ending}").read_text(encoding="utf-8") for ending in ("md", "tex"))
    assert r"| =\<b\>a\|b\</b\> \$\\oops{\$ 50%\_\& | 0.700† | **0.100** |" in markdown
    assert r"| \[many\] (budget per member, of 5; 1 of 2 seeds failed) | **0.800** | 0.300 |" in markdown
    assert "−0.100 (−0.250, +0.050)" in markdown and "seed 1, failed: It diverged." in markdown
    assert r"\$\textbackslash{}oops\{\$ 50\%\_\& & 0.700$\dagger$ & \textbf{0.100}" in latex
    assert "\n{[}many{]} (budget" in latex and latex.isascii()
    assert "<b>" not in page and "&lt;b&gt;a|b" in page and "50%_&amp; may be as good" in page
    assert len(re.findall('<img src="data:image/png', page)) == 2
    assert read_rows(tmp_path / "paired.csv")[0]["method"] == f"'{ODD}"


def test_a_tiny_gap_looks_tiny_and_every_metric_is_explained():
    rows, _ = compared(["first", "second"], gap=0.001)
    limits = {panel.get_title(): panel.get_xlim() for panel in plot_metrics(rows).axes if panel.get_title()}
    assert np.ptp(limits["Soft Dice ↑"]) >= 0.1 and np.ptp(plot_referral(rows).axes[0].get_ylim()) > 0.099
    assert limits["HD95 (mm) ↓"][0] <= 0 and limits["HD95 (mm) ↓"][1] > 143
    assert [re.sub(r"( \(mm\))? .$", "", title) for title in limits] == list(glossary(rows))


def test_a_volume_is_shown_where_its_raters_marked_most_and_ignored_pixels_count_for_nothing():
    masks = np.zeros((2, 9, 9, 9), np.uint8)
    masks[0, 2, 2, 2] = masks[0, 5:8, 5:8, 5:8] = 1
    masks[1, 5:8, 5:8, 5:8] = 2
    masks[1, 0] = 255
    example = PicturedCase("a", Image(np.zeros((1, 9, 9, 9), np.float32), Geometry((9, 9, 9))), masks, 3)
    assert example.marks == 9 and np.isclose(example.disagreement, np.log(2) / np.log(3))


def test_a_difference_in_time_has_no_interval():
    rows = []
    for label, seconds in (("quick", 0.1), ("slow", 0.3)):
        records = [replace(r, measures={"seconds_per_image": seconds}) for r in row(label, seconds, 0.1).records[0]]
        rows.append(summarise_method(label, {0: records}, {}, [(10, 1.0)]))
    gaps = {gap.metric: gap for gap in differences(rows)}
    assert np.isclose(gaps["seconds_per_image"].value, 0.2) and np.isnan(gaps["seconds_per_image"].low)
    assert np.isfinite(gaps["soft_dice"].low)
