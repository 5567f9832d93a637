import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_has, close, codes, refusal, scored, write

import detbench

LABELS, SCORES = [1, 1, 1, 0, 0, 0, 0], [0.9, 0.6, 0.3, 0.6, 0.6, 0.2, 0.1]


def test_binary_with_tied_scores_by_hand():
    # At 0.5: TP 2, FN 1, FP 2, TN 2. Of 12 pairs the positive wins 8 and ties 2.
    likelihood = 0.9 * 0.6 * 0.3 * 0.4 * 0.4 * 0.8 * 0.9
    result = detbench.evaluate_classifier(LABELS, scores=SCORES, beta=2)
    expected = {
        "all/accuracy": 4 / 7,
        "1/precision": 2 / 4,
        "1/recall": 2 / 3,
        "1/fpr": 2 / 4,
        "1/f1": 4 / 7,
        "1/fbeta": 5 * 2 / (5 * 2 + 4 * 1 + 2),
        "all/mcc": (2 * 2 - 2 * 1) / math.sqrt(4 * 3 * 4 * 3),
        "all/roc_auc": 9 / 12,
        "all/average_precision": (1 + 2 / 4 + 3 / 5) / 3,
        "all/ks": 1 - 2 / 4,
        "all/log_loss": -math.log(likelihood) / 7,
    }
    assert_has(result.metrics, expected)
    assert result.curve("all/roc")["tpr"] == close([0, 1 / 3, 2 / 3, 1, 1, 1])
    assert result.curve("all/pr")["precision"] == close([1, 2 / 4, 3 / 5, 3 / 6, 3 / 7])
    assert result.curve("all/ks")["gap"] == close([1 / 3, 1 / 6, 1 / 2, 1 / 4, 0])


def test_three_classes_by_hand():
    result = detbench.evaluate_classifier(list("aaabbc"), predicted=list("aabbaa"))
    assert result.details["confusion"]["matrix"] == [[2, 1, 0], [1, 1, 0], [1, 0, 0]]
    expected = {
        "c/precision": None,
        "a/fpr": 2 / 3,
        "macro/precision": (1 / 2 + 1 / 2 + 0) / 3,
        "macro/f1": (4 / 7 + 1 / 2 + 0) / 3,
        "weighted/precision": (3 / 2 + 2 / 2) / 6,
        "micro/f1": 3 / 6,
        # (correct x n - sum of true x predicted) over the root of the two spreads.
        "all/mcc": (3 * 6 - 16) / math.sqrt((36 - 20) * (36 - 14)),
    }
    assert_has(result.metrics, expected)
    assert "undefined" in codes(result)


def test_a_score_for_each_class():
    table = [[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.5, 0.1, 0.4], [0.4, 0.5, 0.1]]
    metrics = detbench.evaluate_classifier([0, 1, 2, 0], scores=table).metrics
    expected = {"all/accuracy": 2 / 4, "0/roc_auc": 3 / 4, "all/roc_auc": (3 / 4 + 2 / 3 + 1) / 3}
    assert_has(metrics, expected | {"all/log_loss": -math.log(0.7 * 0.4**3) / 4})


def test_undefined_figures_are_null_with_a_note():
    one_class = detbench.evaluate_classifier([1, 1], scores=[0.8, 0.4])
    expected = {
        "all/roc_auc": None,
        "all/ks": None,
        "all/mcc": None,
        "1/fpr": None,
        "1/recall": 0.5,
    }
    assert_has(one_class.metrics, expected | {"all/log_loss": -math.log(0.32) / 2})
    logits = detbench.evaluate_classifier([0, 1], scores=[-2, 3])
    assert_has(logits.metrics, {"all/log_loss": None, "all/roc_auc": 1})
    constant = detbench.correlate([1, 2, 3], [5, 5, 5])
    assert set(constant.metrics.values()) == {None}
    assert codes(one_class) & codes(logits) & codes(constant) == {"undefined"}


def test_true_is_one_and_the_commonest_spelling_names_a_class():
    assert_has(
        detbench.evaluate_classifier([1, 0, 1], predicted=[True, False, False]).metrics,
        {"1/recall": 0.5, "0/recall": 1},
    )
    assert_has(
        detbench.evaluate_classifier(["CAT", "cat", "dog"], predicted=["cat"] * 3).metrics,
        {"cat/recall": 1},
    )
    assert "class-not-labelled" in codes(detbench.evaluate_classifier([1, 0], predicted=[0.9, 0.2]))


def test_a_lone_score_column_is_for_the_class_in_its_name(tmp_path):
    table = write(tmp_path / "t.csv", "y,p_0,p_1\n0,0.9,0.1\n1,0.2,0.8\n")
    for column in ("p_0", "p_1"):
        assert_has(
            scored("classify", table, "--label", "y", "--score", column)["metrics"],
            {"all/roc_auc": 1, "all/accuracy": 1},
        )


def test_correlations():
    kendall = detbench.correlate([3, 1, 2, 2, 1, 3], [1, 2, 3, 2, 1, 1]).metrics["all/kendall"]
    assert kendall == close(-0.2611165, 5e-8)
    spearman = detbench.correlate(range(1, 10), [2, 1, 2, 4.5, 7, 6.5, 6, 9, 9.5]).metrics[
        "all/spearman"
    ]
    assert spearman == close(0.9037736, 5e-8)
    # With 4 points, r is uniform under the null, so p = 1 - |r|; 2 of 24 orders are this extreme.
    assert_has(
        detbench.correlate([1, 2, 3, 4], [1, 3, 2, 4]).metrics,
        {"all/pearson": 0.8, "all/pearson_p": 0.2},
    )
    assert_has(detbench.correlate([1, 2, 3, 4], [1, 2, 5, 9]).metrics, {"all/kendall_p": 2 / 24})


def test_tables_as_users_save_them(tmp_path):
    expected = detbench.evaluate_classifier(LABELS, scores=SCORES).metrics
    rows = "".join(
        f'"{label}.0"; {score};\r\n\r\n' for label, score in zip(LABELS, SCORES, strict=True)
    )
    pq.write_table(pa.table({"y": LABELS, "p": SCORES}), tmp_path / "t.parquet")
    for table in (
        write(tmp_path / "t.csv", "\ufeffRun 7\r\nY ;P;\r\n" + rows),
        tmp_path / "t.parquet",
    ):
        assert scored("classify", table, "--label", "y", "--score", "p")["metrics"] == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y,p\n1,0.5\n0,\n", "line 3: column 'p' is empty"),
        ('y,p\n1,"0,5"\n', "decimal point"),
        ("y,p\n1,0,5\n", "line 2: 3 cells"),
        ("y,q\n1,0.5\n", "no column 'p'"),
        ("y,p\ncat,0.5\ndog,0.2\n", "--positive"),
        ("y,p\na,0.5\nb,0.2\nc,0.1\n", "a score column for each class"),
        ("y,p\n", "at least one row"),
    ],
)
def test_bad_tables_are_named(text, words, tmp_path):
    assert words in refusal(
        "classify", write(tmp_path / "t.csv", text), "--label", "y", "--score", "p"
    )
