"""Estimates each method's measures, and paired differences between the methods of one scope."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opencda_marl.analysis.results import EvaluationResult, ResultsByMethod, group_results
from opencda_marl.evaluation.measures import (
    MEASURES,
    BlockPair,
    estimate_difference,
    estimate_over_seeds,
    is_lower_bound,
    select_measures,
)
from opencda_marl.evaluation.statistics import Estimate

# The relation of a true difference to its estimate, by which of its two terms are lower bounds.
_DIFFERENCE_BOUNDS = {(False, False): "", (True, False): "≥", (False, True): "≤", (True, True): "≈"}


class MeasureEstimate(NamedTuple):
    """One measure of one method, or its difference from a reference method."""

    task: str
    condition: str
    method: str
    reference: str  # The method that is subtracted. Empty if this is not a difference.
    measure: str
    values_by_seed: dict[int, float]
    estimate: Estimate
    bound: str  # "≥", "≤" or "≈" for a delay that timeouts truncated, and otherwise empty.
    code_versions_by_seed: dict[int, list[str]]

    def to_csv_row(self) -> dict[str, object]:
        """Return this estimate as a row of `table.csv`."""
        seed_count = len(self.values_by_seed)
        return {
            "task": self.task,
            "condition": self.condition,
            "method": self.method,
            "minus": self.reference,
            "measure": self.measure,
            "seeds": seed_count,
            "statistic": "mean",
            "bound": self.bound,
            **self.estimate._asdict(),
            "interval_over": "seeds" if seed_count > 1 else "episodes",
            "code_versions": " ".join(list_code_versions([self])),
            **{f"seed_{seed}": value for seed, value in self.values_by_seed.items()},
        }


def compare_methods(results: Sequence[EvaluationResult]) -> list[MeasureEstimate]:
    """Return, for each scope, the methods' measures and then their differences from references."""
    estimates: list[MeasureEstimate] = []
    for methods in group_results(results).values():
        measures = select_scope_measures(MEASURES, methods)
        for method_results in methods.values():
            estimates += _iter_method_estimates(method_results, measures)
        first_method = next(iter(methods))
        for method, method_results in methods.items():
            references = method_results[0].references
            if references is None:
                references = () if method == first_method else (first_method,)
            for reference in references:
                estimates += _iter_difference_estimates(
                    method_results, methods[reference], measures
                )
    return estimates


def select_scope_measures(measures: Iterable[str], methods: ResultsByMethod) -> list[str]:
    """Return those of `measures` that apply to the results of one scope."""
    blocks = (result.overall for results in methods.values() for result in results)
    return select_measures(measures, blocks)


def estimate_measures(
    results: Sequence[EvaluationResult], measures: Iterable[str] = MEASURES
) -> dict[str, Estimate]:
    """Return an estimate of each of `measures` that is available, from one method's `results`."""
    seed_blocks = [result.overall for result in results]
    episode_blocks = results[0].read_episode_blocks() if len(results) == 1 else []
    return {
        measure: estimate
        for measure in measures
        if (estimate := estimate_over_seeds(measure, seed_blocks, episode_blocks))
    }


def list_code_versions(estimates: Iterable[MeasureEstimate]) -> list[str]:
    """Return the distinct code versions of `estimates`, in order of first appearance."""
    versions = (
        version
        for estimate in estimates
        for seed_versions in estimate.code_versions_by_seed.values()
        for version in seed_versions
    )
    return list(dict.fromkeys(versions))


def _iter_method_estimates(
    results: Sequence[EvaluationResult], measures: list[str]
) -> Iterator[MeasureEstimate]:
    blocks_by_seed = {result.seed: result.overall for result in results}
    code_versions_by_seed = {result.seed: result.code_versions for result in results}
    for measure, estimate in estimate_measures(results, measures).items():
        yield MeasureEstimate(
            task=results[0].task,
            condition=results[0].condition,
            method=results[0].method,
            reference="",
            measure=measure,
            values_by_seed={
                seed: block[measure]
                for seed, block in blocks_by_seed.items()
                if block.get(measure) is not None
            },
            estimate=estimate,
            bound="≥" if is_lower_bound(measure, blocks_by_seed.values()) else "",
            code_versions_by_seed=code_versions_by_seed,
        )


def _iter_difference_estimates(
    results: Sequence[EvaluationResult],
    reference_results: Sequence[EvaluationResult],
    measures: list[str],
) -> Iterator[MeasureEstimate]:
    result_pairs = _match_results(results, reference_results)
    pairs_by_seed = {first.seed: (first.overall, second.overall) for first, second in result_pairs}
    seed_pairs = list(pairs_by_seed.values())
    code_versions_by_seed = {
        first.seed: first.code_versions + second.code_versions for first, second in result_pairs
    }
    episode_pairs: list[BlockPair] = []
    if len(result_pairs) == 1:
        first_episodes, second_episodes = (
            result.read_episode_blocks() for result in result_pairs[0]
        )
        episode_pairs = list(zip(first_episodes, second_episodes, strict=False))
    for measure in measures:
        estimate = estimate_difference(measure, seed_pairs, episode_pairs)
        if estimate is None:
            continue
        is_first_bound = is_lower_bound(measure, (first for first, _ in seed_pairs))
        is_second_bound = is_lower_bound(measure, (second for _, second in seed_pairs))
        yield MeasureEstimate(
            task=results[0].task,
            condition=results[0].condition,
            method=results[0].method,
            reference=reference_results[0].method,
            measure=measure,
            values_by_seed={
                seed: first[measure] - second[measure]
                for seed, (first, second) in pairs_by_seed.items()
                if None not in (first.get(measure), second.get(measure))
            },
            estimate=estimate,
            bound=_DIFFERENCE_BOUNDS[is_first_bound, is_second_bound],
            code_versions_by_seed=code_versions_by_seed,
        )


def _match_results(
    results: Sequence[EvaluationResult], reference_results: Sequence[EvaluationResult]
) -> list[tuple[EvaluationResult, EvaluationResult]]:
    """Pair each result with the reference result that had the same traffic, if there is one."""

    def get_traffic_key(result: EvaluationResult) -> tuple[int, int, int | None]:
        return result.seed, result.overall["episodes"], result.overall.get("vehicles")

    references_by_traffic = {get_traffic_key(result): result for result in reference_results}
    return [
        (result, reference)
        for result in results
        if (reference := references_by_traffic.get(get_traffic_key(result)))
    ]
