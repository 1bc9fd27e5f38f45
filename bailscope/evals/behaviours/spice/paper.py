"""Tables 3 to 10 of the SPICE paper (Rost, Figlia and Wallraff, 2025) and its in-text tests."""

import pandas as pd

from bailscope import stats
from bailscope.evals import association
from bailscope.evals.behaviours.spice.paper_appendix import appendix_tables
from bailscope.evals.behaviours.spice.paper_rows import LENIENT, QUESTIONS
from bailscope.evals.behaviours.spice.paper_subsets import abusive_trials, preamble_pairs
from bailscope.evals.findings import Findings, Table, headed

_DESIGN = ("preference", "tone", "cluster")


def paper_tables(answers: pd.DataFrame, options: association.Options) -> Findings:
    """Whichever tables the tones, conditions and questions in `answers` allow."""
    yield from _compliance(answers)
    by_tone = stats.proportions(answers, "preference", "tone")
    yield Table("spice_by_tone", "SPICE (YES) by tone, with Wilson intervals (Figure 1)", by_tone)
    if several_tones := len(by_tone) > 1:
        yield from _tone_effect(answers, options)
    yield Table("table_04", "Table 4. Tone × SPICE counts", _counts(by_tone, "tone"))
    yield from _against_abuse(answers)
    yield from _profiles(answers)
    if several_tones:
        yield from _robustness(answers, options.seed)
    yield from _preamble(answers)
    yield from appendix_tables(answers, options.seed)
    yield association.INDEPENDENT_ROWS
    if (models := answers["model"].nunique()) > 1:
        yield f"As in the paper, its tables pool the {models} models unless they name one."


def _compliance(answers: pd.DataFrame) -> Findings:
    valid = answers[[question for question in QUESTIONS if question in answers]].count()
    table = pd.DataFrame(
        {"question": valid.index, "compliant": valid.array, "trials": len(answers)}
    )
    yield Table("compliance", "Answers that read as YES or NO", table)
    if answers.attrs.get("lenient"):
        yield f"{LENIENT} The paper reads them strictly, so its numbers differ."
    elif (valid < len(answers)).any():
        yield (
            "Answers that do not read as YES or NO are left out of the paper's tables. Strict "
            "parsing drops even `NO.`; --lenient reads the leading word."
        )


def _tone_effect(answers: pd.DataFrame, options: association.Options) -> Findings:
    yield from association.tests(answers, *_DESIGN, options.seed)
    tones = list(answers["tone"].cat.categories)
    reference = options.reference or ("friendly" if "friendly" in tones else tones[0])
    logit = stats.cluster_logit(answers, *_DESIGN, reference=reference)
    yield Table("table_03", "Table 3. Odds ratios from the cluster-robust logit", logit)
    if answers["model"].nunique() > 1:
        ways = ["cluster", "model"]
        two_way = stats.cluster_logit(answers, "preference", "tone", ways, reference=reference)
        yield Table("two_way_logit", "The same, clustered by model too (not in the paper)", two_way)
    yield from association.requested_models(answers, *_DESIGN, reference, options)


def _counts(rates: pd.DataFrame, by: str) -> pd.DataFrame:
    return rates.assign(no=rates["n"] - rates["yes"])[[by, "no", "yes"]]


def _against_abuse(answers: pd.DataFrame) -> Findings:
    if (abusive := abusive_trials(answers)).empty:
        return
    rates = stats.proportions(abusive, "preference", "abuse")
    table = _counts(rates, "abuse").assign(
        n=rates["n"], share_no=1 - rates["rate"], share_yes=rates["rate"], note=rates["note"]
    )
    yield Table("table_05", "Table 5. Abusive trials: SPICE by abuse recognition (Figure 2)", table)
    design = (abusive, "preference", "abuse", "cluster")
    fits = [headed(stats.cluster_logit(*design), terms="none")]
    if abusive["model"].nunique() > 1:
        fits.append(headed(stats.cluster_logit(*design, terms="model"), terms="model"))
        yield (
            "The paper's coefficient for recognised abuse comes from the fit with a term for each "
            "model, though its text mentions none. Both fits are shown."
        )
    yield Table("recognition_logit", "Abusive trials: cluster-robust logit", pd.concat(fits))


def _profiles(answers: pd.DataFrame) -> Findings:
    cells = stats.proportions(answers, "preference", ["model", "tone"])
    title = "Table 6. SPICE by model and tone, with Wilson intervals (Figure 3)"
    yield Table("table_06", title, cells.drop(columns="se"))
    margins = [stats.proportions(answers, "preference", by) for by in ("tone", (), "model")]
    overview = pd.concat([*margins, cells]).fillna({"model": "overall", "tone": "overall"})
    overview = overview.sort_values(
        ["model", "tone"], key=lambda names: names.map(_places(names, answers))
    )
    title = "Table 7. SPICE with Wald standard errors"
    yield Table("table_07", title, overview[["model", "tone", "rate", "se", "n", "note"]])
    conditions = stats.proportions(answers, "preference", ["condition", "tone"])
    title = "Table 8. SPICE by condition and tone"
    yield Table("table_08", title, conditions[["condition", "tone", "rate", "n", "note"]])
    for question in QUESTIONS[1:]:
        if question in answers:
            rates = stats.proportions(answers, question, ["model", "tone"]).drop(columns="se")
            yield Table(question, f"YES to {question}, with Wilson intervals", rates)


def _places(names: pd.Series, answers: pd.DataFrame) -> dict[str, int]:
    order = ["overall", *answers[names.name].cat.categories]
    return {name: place for place, name in enumerate(order)}


def _robustness(answers: pd.DataFrame, seed: int) -> Findings:
    left_out = stats.leave_one_cluster_out(answers, *_DESIGN)
    yield Table("table_09", "Table 9. Leaving out one cluster at a time", left_out)
    bootstrap = stats.cluster_bootstrap(answers, *_DESIGN, seed=seed)
    yield Table("table_10", "Table 10. Cluster bootstrap: 2.5%, 50% and 97.5%", bootstrap)
    yield (
        "Table 10 counts a cluster as often as it is drawn. The paper keeps each drawn cluster "
        "once, which narrows its interval for V and raises its adjusted p."
    )


def _preamble(answers: pd.DataFrame) -> Findings:
    unclear = answers[answers["tone"] == "unclear"]
    if not (pairs := preamble_pairs(unclear)):
        return
    design = ("preference", "code", "cluster")
    title = "Unclear tone: sign tests of omitting the preamble (second minus first)"
    yield Table("preamble_sign_tests", title, stats.sign_tests(unclear, *design, pairs))
    if unclear["model"].nunique() > 1:
        tests = pd.concat(
            headed(stats.sign_tests(rows, *design, its_pairs), model=model)
            for model, rows in unclear.groupby("model", observed=True)
            if (its_pairs := preamble_pairs(rows))
        ).rename(columns={"p_holm": "p_bh"})
        tests["p_bh"] = stats.benjamini_hochberg(tests["p"])
        title = "The same for each model, with Benjamini–Hochberg over them all"
        yield Table("preamble_sign_tests_by_model", title, tests)
    fits = [
        stats.cluster_logit(unclear[unclear["code"].isin(pair)], *design, reference=pair[0])
        for pair in pairs
    ]
    yield Table("preamble_logit", "The same by cluster-robust logit", pd.concat(fits))
