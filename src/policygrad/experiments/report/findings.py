"""What looks wrong in a run, with the evidence and what to try.

A solved task looks ill in many ways: its entropy falls, its returns leave a critic nothing to explain, and
its updates vanish. So several symptoms count only where the return falters too.
"""

import math
from typing import NamedTuple

import numpy as np

from policygrad.experiments.report import remedies
from policygrad.experiments.report.drawing import span_means
from policygrad.experiments.report.remedies import Remedy, best_of, higher, lower, restore, use
from policygrad.experiments.report.run import FEWEST_ROWS, Run
from policygrad.experiments.report.words import listed, number

LONG_EPISODE = 2000  # steps; twice the longest time limit that is common
PATIENCE = 25  # rows in which some progress can be expected
FEW_UPDATES = 5
LOW_ENTROPY = 0.05  # of the most that discrete actions can have
LOW_DEVIATION = 0.02  # of continuous actions, whose bounds are at -1 and 1
POOR_FIT = 0.1
LARGE_KL, TINY_KL = 0.2, 1e-6
COST_MARGIN = 0.15


class Finding(NamedTuple):
    title: str
    evidence: str
    remedies: list[Remedy]
    chart: str | None  # the key of the chart that shows it
    is_fault: bool = True  # or else only worth knowing


def diverged(run: Run) -> Finding | None:
    names = [name for name in ("kl", "entropy", "value", "critic_loss") if run.infinite(name)[-1]]
    if np.isnan(run.columns.get("kl", [0])[-1]):  # the others are also empty between replayed updates
        names.append("kl")
    if not names:
        return None
    return Finding(
        "The numbers blew up",
        f"At step {run.latest('steps'):,.0f}, {listed(names)} overflowed or stopped being a number.",
        best_of(*remedies.smaller_steps(run), lower(run, "critic_learning_rate", "steadies the critic")),
        "kl",
    )


def no_episode_ends(run: Run) -> Finding | None:
    episodes = run.latest("episodes")
    if math.isnan(episodes) or run.header is None:
        return None
    since = run["steps"][(run["episodes"] == episodes).argmax()] if episodes else 0
    waited = (run.latest("steps") - since) / run.header.n_envs
    if waited <= max(LONG_EPISODE, 10 * run.known("length").max(initial=0)):
        return None
    return Finding(
        "Episodes have stopped ending" if episodes else "No episode ever ends",
        f"Each copy of the environment has run for {waited:,.0f} steps without an end, so "
        + ("the return shown is that of old episodes." if episodes else "there is no return to show.")
        + " Nor does the policy get any more practice at starting.",
        best_of(
            Remedy("", "Give the environment a time limit, with max_episode_steps or Gymnasium's TimeLimit."),
            use(run, "n_envs", 1, "reaches an end sooner, if episodes really are this long")
            if run.header.n_envs > 1
            else None,
        ),
        None,
    )


def return_fell(run: Run) -> Finding | None:
    if run.course is None or not run.course.lost(0.3, run.course.last):
        return None
    best, last = run.course.best, run.course.last
    every = max(round(run.latest("steps") / 20, -3), 1000)
    keep = use(run, "eval_every", int(every), "keeps the best policy in best.safetensors")
    return Finding(
        "The return collapsed" if run.course.collapsed else "The return is well below its best",
        f"It reached {number(best.value)} near step {best.steps:,.0f}, and is now {number(last.value)}.",
        best_of(
            *remedies.smaller_steps(run),
            keep if math.isnan(run.number("eval_every")) else None,
            use(run, "decay_steps", int(run.latest("steps")), "shrinks the steps as the run goes on"),
        ),
        "return",
        is_fault=run.course.collapsed,
    )


def not_learning(run: Run) -> Finding | None:
    course, returns = run.course, run.known("return")
    if course is None or course.rose or course.collapsed or len(returns) < PATIENCE:
        return None
    if run.never_varies and not run.is_fine_tuning:
        return Finding(
            "Every episode earns the same",
            f"All have returned {number(returns[0])}. Unless that is the most there is, the policy has never "
            "come upon anything better, and has nothing to learn from.",
            best_of(
                Remedy("--init RUN", "starts from a clone of demonstrations that reach the reward"),
                Remedy("", "Reward progress toward the goal as well as the goal."),
                *remedies.more_exploration(run),
            ),
            "return",
        )
    evidence = f"It began at {number(course.first.value)}, and after {run.latest('steps'):,.0f} steps it is "
    evidence += f"{number(course.last.value)}, which is no better within the noise."
    if (kl := run.recent("kl")) < TINY_KL:
        evidence += f" The policy hardly moves: an update's KL is {number(kl)}."
    faster = [higher(run, name, "takes larger steps") for name in ("learning_rate", "target_kl")]
    longer = use(run, "steps", 5 * int(run.latest("steps")), "gives a hard task more time")
    tries = [*faster, longer] if kl < TINY_KL else [longer, *remedies.more_exploration(run)]
    return Finding("The return has not risen", evidence, best_of(*tries), "return", not run.is_fine_tuning)


def over_the_cost_limit(run: Run) -> Finding | None:
    cost, limit = run.recent("cost"), run.latest("cost_limit")
    highest = run.known("cost").max(initial=0)  # gives a limit of 0 some margin too
    if not cost > limit + COST_MARGIN * max(abs(limit), highest / 10):
        return None
    evidence = f"Lately an episode has cost {number(cost)}, and the limit is {number(limit)}."
    tries = [use(run, "decay_steps", int(run.latest("steps")), "ends closer to the limit, by smaller steps")]
    if (recovering := run.recent("recovering")) > 0.5:
        evidence += f" In {recovering:.0%} of those updates, no step could reach it. It may be impossible."
        tries = [
            use(run, "steps", 3 * int(run.latest("steps")), "gives the cost time to fall, if it is falling"),
            use(run, "cost_limit", math.ceil(cost), "is a limit that this policy keeps"),
        ]
    return Finding("The cost is over its limit", evidence, best_of(*tries), "cost")


def entropy_collapsed(run: Run) -> Finding | None:
    if run.spaces is None:
        return None
    entropy, continuous = run.recent("entropy"), run.spaces.n_continuous
    most = sum(map(math.log, run.spaces.choices))
    per_element = math.log(LOW_DEVIATION * math.sqrt(2 * math.pi * math.e))
    if not entropy < (floor := LOW_ENTROPY * most + continuous * per_element) or not (most or continuous):
        return None
    if continuous:
        scale = f"as if each action's noise were under {LOW_DEVIATION / 2:.0%} of its range"
    else:
        scale = f"where a uniform choice would have {number(most)}"
    evidence = f"It has been {number(entropy)} lately, {scale}. The policy no longer tries anything new. "
    since = run["steps"][(run["entropy"] < floor).argmax()]
    # Learning that is done at once has usually seized on the first thing that worked.
    at_once = (run["entropy"][run["updates"].cumsum() <= FEW_UPDATES] < floor).any()
    is_fault = run.falters or bool(at_once and not run.is_fine_tuning)
    evidence += f"It was first that low at step {since:,.0f}."
    if not is_fault:
        evidence += f" That is fine if a return of {number(run.latest('return'))} is the best there is."
    title = "Entropy collapsed" if is_fault else "The policy has stopped exploring"
    tries = best_of(*remedies.more_exploration(run), *remedies.smaller_steps(run))
    return Finding(title, evidence, tries, "entropy", is_fault)


def updates_too_large(run: Run) -> Finding | None:
    kls = run.known("kl")
    limit = run.latest("kl_limit")
    large = kls > (threshold := float(np.fmin(LARGE_KL, 10 * limit)))
    # One wild update can do the damage, but a run that has got over it needs no advice.
    usual = len(kls) >= FEWEST_ROWS and large[run.lately].mean() > 0.5
    if not (usual or (run.falters and large.any())):
        return None
    return Finding(
        "Updates are too large",
        f"{large.sum():,} of {len(kls):,} logged updates had a KL over {number(threshold)}, and the largest "
        f"had {number(kls.max())}. A rollout is a poor guide to policies so far from the one that played it.",
        best_of(*remedies.smaller_steps(run), higher(run, "cg_damping", "trusts the KL's model less", 0.1)),
        "kl",
    )


def critic_explains_nothing(run: Run) -> Finding | None:
    fits = np.maximum(run.known("explained_variance"), -1)
    if len(fits) < 2 * FEWEST_ROWS or run.never_varies:
        return None
    never = span_means(fits, len(fits) // 3).max() < POOR_FIT
    if not (never or (run.falters and fits[run.lately].mean() < POOR_FIT)):
        return None
    return Finding(
        "The critic explains nothing",
        f"Its explained variance has been {np.median(fits[run.lately]):z.2f} lately"
        + (f", and has never stayed above {POOR_FIT}. " if never else ". ")
        + "A perfect critic has 1 and a constant has 0, so the advantages are as noisy as with no critic.",
        best_of(
            higher(run, "critic_learning_rate", "fits the critic faster")
            if run.number("critic_learning_rate") <= run.defaults.get("critic_learning_rate", 0)
            else lower(run, "critic_learning_rate", "steadies the critic"),
            restore(run, "normalize_observations", "puts its inputs on one scale"),
            None
            if run.settings.get("recurrent")
            else higher(run, "frame_stack", "helps if one observation does not show the whole state"),
        ),
        "explained_variance",
    )


def line_search_fails(run: Run) -> Finding | None:
    rejected = np.diff(run["rejected_updates"], prepend=0)[run.lately].sum()
    updates = run["updates"][run.lately].sum()
    if not (len(run) >= FEWEST_ROWS and rejected >= max(updates / 3, 3)):
        return None
    if run.recent("return_error") == 0:  # where episodes earn the same, no step can be seen to help
        return None
    return Finding(
        "The line search keeps failing",
        f"In {rejected:,.0f} of the last {updates:,.0f} updates it accepted no step, so the policy stayed as "
        "it was and the rollout was wasted.",
        best_of(
            higher(run, "line_search_max_iter", "tries shorter steps before it gives up"),
            lower(run, "target_kl", "keeps the step where the KL's model holds"),
            higher(run, "cg_damping", "trusts that model less", 0.1),
        ),
        "backtracks",
    )


def actions_on_bounds(run: Run) -> Finding | None:
    share = run.recent("on_bounds")
    if not share > (0.6 if run.falters else 0.8):
        return None
    noisy = "entropy" in run.columns
    return Finding(
        "Actions sit on their bounds",
        f"Lately {share:.0%} of the actions' elements have been on a bound. All actions past it do the "
        "same, so little pulls the policy back. That is fine only if full force is best for the task.",
        best_of(
            remedies.first_deviation(run, wider=False),
            lower(run, "ent_coef", "stops paying for noise that is only clipped"),
            lower(run, "learning_rate", "takes smaller steps"),
            use(run, "squash", True, "bends actions into their bounds instead of clipping")
            if noisy
            else None,
        ),
        "on_bounds",
    )


def still_rising(run: Run) -> Finding | None:
    if run.course is None or run.falters or run.latest("steps") < run.number("steps"):
        return None
    before, after = (run.level(part) for part in np.array_split(run.scored, FEWEST_ROWS)[-3::2])
    tenth = (after.value - run.course.first.value) / 10
    if not (after.exceeds(before, 3) and after.value - before.value > tenth):
        return None
    return Finding(
        "The return is still rising",
        f"Over the last quarter of the run it went from {number(before.value)} to {number(after.value)}.",
        [Remedy(f"policygrad resume RUN --steps {run.latest('steps'):.0f}", "trains as long again")],
        "return",
        is_fault=False,
    )


def slowed_by_evaluation(run: Run) -> Finding | None:
    paused, trained = run.known("pause_seconds").sum(), run.latest("seconds")
    if not (paused > trained and len(run.known("eval_return")) >= FEWEST_ROWS):
        return None
    return Finding(
        "Evaluation takes longer than training",
        f"{paused / (paused + trained):.0%} of the time went on evaluation, callbacks and saving.",
        best_of(
            higher(run, "eval_every", "evaluates less often", 50_000),
            lower(run, "eval_episodes", "is quicker"),
        ),
        "time",
        is_fault=False,
    )


# Outcomes come before their possible causes.
CHECKS = (
    diverged,
    no_episode_ends,
    return_fell,
    not_learning,
    over_the_cost_limit,
    updates_too_large,
    entropy_collapsed,
    critic_explains_nothing,
    line_search_fails,
    actions_on_bounds,
    still_rising,
    slowed_by_evaluation,
)


def findings_of(run: Run) -> list[Finding]:
    found = [finding for check in CHECKS if len(run) and (finding := check(run))]
    return sorted(found, key=lambda finding: not finding.is_fault)
