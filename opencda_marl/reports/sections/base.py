"""The `Section` type, and the helpers that the section builders share."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from opencda_marl.analysis.comparison import estimate_measures
from opencda_marl.analysis.results import ResultsByMethod
from opencda_marl.evaluation.formats import TextTable
from opencda_marl.evaluation.measures import MEASURES
from opencda_marl.evaluation.statistics import Estimate

PLOTTED_MEASURES = ("success_rate", "mean_delay_s", "near_miss_rate", "capture_rate", "mean_steps")


class Section(NamedTuple):
    title: str
    description: str
    figures: dict[str, Figure]  # By the stem of the figure's PDF file.
    tables: Sequence[TextTable] = ()


def select_learned_methods(methods: ResultsByMethod) -> ResultsByMethod:
    """Return the methods that were evaluated from a checkpoint."""
    return {name: results for name, results in methods.items() if results[0].summary["checkpoint"]}


def select_baselines(methods: ResultsByMethod) -> ResultsByMethod:
    """Return the methods that have no checkpoint, because they do not learn."""
    learned_methods = select_learned_methods(methods)
    return {name: results for name, results in methods.items() if name not in learned_methods}


def scale_estimate(measure: str, estimate: Estimate) -> Estimate:
    """Convert `estimate` to the unit of the measure's heading, such as per cent for a rate."""
    scale = MEASURES[measure].scale
    if estimate.low is None or estimate.high is None:
        return Estimate(scale * estimate.centre)
    return Estimate(scale * estimate.centre, scale * estimate.low, scale * estimate.high)


def estimate_methods(methods: ResultsByMethod) -> defaultdict[str, dict[str, Estimate]]:
    """Return the scaled estimates, indexed by measure and then by method."""
    estimates: defaultdict[str, dict[str, Estimate]] = defaultdict(dict)
    for method, results in methods.items():
        for measure, estimate in estimate_measures(results).items():
            estimates[measure][method] = scale_estimate(measure, estimate)
    return estimates
