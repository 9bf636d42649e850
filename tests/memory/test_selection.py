import asyncio
import random
import sys
from collections import Counter

import pytest

from benchmarks.idea_pairs import calibrate
from benchmarks.landscape import search
from shoal.core.record import Analysis
from shoal.core.similarity import likeness
from shoal.memory import clusters, selection, word_similarity
from shoal.memory.clusters import Clusters, open_similarity
from shoal.memory.selection import choose
from tests.support.memories import publish, result, use

ROOT = result("start", 0, kind="setup")


def analysis_of(folder, *records):
    publish(folder, "run", *records)
    return use(folder, "reader", lambda memory: memory.analyze("e"))


def test_the_formula_and_its_rise_when_scores_bunch():
    assert selection.utility(0.5, 10, 99, 3, 3) == pytest.approx(50 + 10.73 + 50, abs=0.01)
    assert selection.exploration(list(range(40))) == 11
    assert selection.exploration([0, *[99] * 20, *[100] * 20]) == 30


def test_turns_are_spread_over_the_slots_and_their_candidates(tmp_path):
    families = [
        result(name, base + n, ROOT, time=n) for name, base in (("best", 50), ("k1", 30), ("k2", 20)) for n in range(7)
    ]
    analysis = analysis_of(tmp_path, ROOT, *families, *(result(f"new{n}", 1 + n, ROOT, time=9) for n in range(4)))
    offered = {slot: [each.record.score for each in listings] for slot, listings in analysis.slots.items()}
    assert offered == {"exploit": [56, 55, 54], "explore known": [36, 0, 26], "explore novel": [4, 3, 2]}
    assert set(Counter(choose(analysis, turn)[1].id for turn in range(18)).values()) == {2}
    assert choose(Analysis(), 0) is None


def test_a_monoculture_gets_only_exploration_until_it_clears(tmp_path):
    same = [result(f"Lower the learning rate to {n}", 10 + n, ROOT, time=n) for n in range(12)]
    analysis = analysis_of(tmp_path, ROOT, *same, *(result(f"idea{n}", 1, ROOT) for n in range(4)))
    assert (analysis.monoculture, analysis.top_cluster_share) == (True, 0.75)
    assert analysis.effective_clusters == pytest.approx(0.75**-0.75 * 2)
    assert {choose(analysis, turn)[0] for turn in range(6)} == {"explore known", "explore novel"}
    analysis = analysis_of(tmp_path, *(result(f"later{n}", None, ROOT, time=20) for n in range(5)))
    assert not analysis.monoculture
    assert choose(analysis, 0) == ("exploit", analysis.leaders[0])


def test_a_leader_older_than_the_window_is_still_offered(tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.memory.analysis.WINDOW", 5)
    analysis = analysis_of(tmp_path, *(result(f"idea{n}", -n, time=n) for n in range(20)))
    assert choose(analysis, 0)[1].record.text == "idea0"


@pytest.mark.parametrize("seed", range(2))
def test_clusters_kept_up_step_by_step_match_a_comparison_of_every_pair(seed):
    chance, kept, texts = random.Random(seed), Clusters(word_similarity.WordSimilarity()), {}
    for step, more in enumerate((60, 1, 0, 20, 55, 3)):
        texts = dict(list(texts.items())[15:])
        texts |= {
            f"{step}-{n}": " ".join(f"w{w}" for w in chance.sample(range(70), chance.randint(1, 6)))
            for n in range(more)
        }
        near = {a: {b for b in texts if likeness(texts[a], texts[b]) >= word_similarity.THRESHOLD} for a in texts}
        ideas = kept.group(texts)
        for oid, idea in ideas.items():
            members = near[oid]
            while (more := set().union(*map(near.get, members))) != members:
                members = more
            assert members == {other for other in texts if ideas[other].cluster == idea.cluster}
            assert (idea.size, idea.near_duplicates) == (len(members), len(near[oid]) - 1)


def test_the_lexical_threshold_is_the_calibrated_one():
    lowest = next(threshold for threshold, (_, different) in calibrate(likeness).items() if different <= 5)
    assert float(lowest) == word_similarity.THRESHOLD


def test_a_model_that_cannot_be_loaded_gives_way_to_words(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(clusters, "find_spec", lambda _: True)
    monkeypatch.setitem(sys.modules, "shoal.memory.embedding_similarity", None)
    assert isinstance(open_similarity(tmp_path), word_similarity.WordSimilarity)
    assert "compared by their words" in caplog.text


def test_diverse_selection_leaves_a_hill_on_which_greedy_selection_stays(tmp_path):
    """A quick form of the simulation in docs/internals/measurements.md, on its first seeds."""
    best = {
        policy: [asyncio.run(search(tmp_path / f"{policy}{seed}", policy, seed, 7, 300)) for seed in range(2)]
        for policy in ("greedy", "diverse")
    }
    assert all(0.95 < height <= 1 for height in best["greedy"])
    assert max(best["diverse"]) > 1.5
