import re

from opencda_marl.evaluation.statistics import Estimate
from opencda_marl.reports import charts


def test_learning_curve_has_decimal_log_ticks_and_wraps_label_at_slash():
    curve = charts.LearningCurve([1e6, 2e6], [Estimate(6.0), Estimate(0.6, 0.5, 0.7)])
    label_lines = ["a" * 40 + "/", "b" * 40]
    with charts.use_report_style():
        figure = charts.plot_learning_curves({"".join(label_lines): curve}, {}, "Delay")
        svg = charts.render_svg(figure)
    texts = re.findall(r">([^<>]+)</text>", svg)
    texts_after_x_axis = texts[texts.index("Agent decisions") + 1 :]
    assert texts_after_x_axis == ["0.5", "1", "2", "5", "Delay", *label_lines]
