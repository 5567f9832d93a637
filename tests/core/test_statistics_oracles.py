"""The statistics equal scikit-learn's and SciPy's, on seeded random tables."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk
from support import assert_has, close

import detbench


@pytest.mark.parametrize("size", [3, 8, 33, 34, 400, 50_000])
@pytest.mark.parametrize("levels", [4, 10**9])
def test_correlations(size, levels):
    random = np.random.default_rng(size)
    x = np.append(random.integers(levels, size=size - 2), [0, levels])
    for y in (x + random.integers(levels, size=size), -x * 1.5, random.permutation(x)):
        found = detbench.correlate(x, y).metrics
        for name, test in (
            ("pearson", stats.pearsonr),
            ("spearman", stats.spearmanr),
            ("kendall", stats.kendalltau),
        ):
            coefficient, chance = test(x, y)
            assert found[f"all/{name}"] == close(coefficient)
            # Near a perfect correlation the p-value hangs on its last bit.
            assert found[f"all/{name}_p"] == pytest.approx(chance, rel=1e-8, abs=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_classifiers(seed):
    random = np.random.default_rng(seed)
    truth, odds = random.integers(4, size=90), random.integers(1, 6, (90, 4))
    scores = odds / odds.sum(axis=1, keepdims=True)
    guess = np.minimum(scores.argmax(axis=1), 2 + seed % 2)
    result = detbench.evaluate_classifier(truth, scores=scores, predicted=guess, beta=2)
    expected = {
        "all/mcc": sk.matthews_corrcoef(truth, guess),
        "all/log_loss": sk.log_loss(truth, scores),
    }
    expected["all/roc_auc"] = sk.roc_auc_score(truth, scores, multi_class="ovr")
    expected["1/average_precision"] = sk.average_precision_score(truth == 1, scores[:, 1])
    for average in ("macro", "micro", "weighted"):
        figures = sk.precision_recall_fscore_support(
            truth, guess, beta=2, average=average, zero_division=0
        )
        expected |= dict(
            zip((f"{average}/{f}" for f in ("precision", "recall", "fbeta")), figures, strict=False)
        )
    assert_has(result.metrics, expected)
    curve = result.curve("1/roc")
    theirs = sk.roc_curve(truth == 1, scores[:, 1], drop_intermediate=False)
    assert np.array_equal([curve["fpr"], curve["tpr"], curve["score"]], theirs)
