import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policygrad.cli.parser import Parser, environment, flag_of
from policygrad.errors import UsageError

if TYPE_CHECKING:
    from policygrad.exact import MDP, Comparison

# Each method's function in pg.exact, and the one setting that it takes.
METHODS = {
    "trpo": ("trpo", "max_kl"),
    "gradient": ("gradient_ascent", "rate"),
    "line-search": ("line_search", None),
    "natural": ("natural_ascent", "rate"),
    "penalised": ("penalised_ascent", None),
    "soft": ("soft_policy_iteration", "temperature"),
}
SETTINGS = {
    "max_kl": "For trpo: the mean KL of a step. [0.01]",
    "rate": "For gradient and natural: the learning rate. By default no logit moves by over 1.",
    "temperature": "For soft: the weight of entropy. [0.1]",
}


def run(parser: Parser, arguments: Sequence[str]) -> None:
    parser.add_argument("mdp", metavar="MDP.json|ENV", help="A JSON file, or a task such as FrozenLake-v1.")
    parser.add_argument("--method", choices=METHODS, default="trpo", help="[%(default)s]")
    parser.add_argument("--steps", default=50, metavar="N", help="The most steps to take. [%(default)s]")
    parser.add_argument("--gamma", metavar="X", help="The discount. By default the file's, or else 0.99.")
    for name, text in SETTINGS.items():
        parser.add_argument(flag_of(name), metavar="X", help=text)
    parser.add_argument("--json", action="store_true", help="Print the steps and the last policy as JSON.")
    flags = parser.parse(arguments)
    function, setting = METHODS[flags["method"]]
    settings = {name: flags[name] for name in SETTINGS if flags[name] is not None}
    for name in settings.keys() - {setting}:
        takers = " or ".join(method for method, (_, taken) in METHODS.items() if taken == name)
        raise UsageError(f"{flag_of(name)} belongs to --method {takers}, not to {flags['method']}.")

    from policygrad import exact
    from policygrad.experiments.plain import plain

    mdp = _open(flags["mdp"])
    if flags["gamma"] is not None:
        mdp = mdp.replace(gamma=flags["gamma"])
    history = getattr(exact, function)(mdp, steps=flags["steps"], **settings)
    report = {
        "states": mdp.n_states,
        "actions": mdp.n_actions,
        "gamma": mdp.gamma,
        "method": flags["method"],
        "initial_return": history.j[0],
        "final_return": history.j[-1],
        "optimal_return": exact.optimum(mdp).j,
        "steps": [_step(n, history.j[n], change) for n, change in enumerate(history.comparisons, 1)],
    }
    if flags["json"]:
        print(json.dumps(plain(report) | {"policy": history.policy.tolist()}))
    else:
        print(_text(report))


def _open(name: str) -> "MDP":
    from policygrad.exact import MDP

    if name.lower().endswith(".json") or Path(name).is_file():
        return MDP.from_json(name)
    return MDP.from_gymnasium(environment(name))


def _step(number: int, j: float, change: "Comparison") -> dict[str, Any]:
    figures = ("difference", "predicted", "surrogate", "gap", "mean_kl", "max_kl", "max_tv")
    return {
        "step": number,
        "return": j,
        **{name: getattr(change, name) for name in figures},
        "bounds": change.bounds,
    }


def _text(report: dict[str, Any]) -> str:
    bounds = "".join(f"{name:>10}" for name in ("b1", "b2", "b3", "b4", "b5"))
    lines = [
        "{states:,} states, {actions:,} actions, gamma {gamma}, method {method}\n".format_map(report),
        f"{'step':>4}{'return':>13}{'improvement':>13}{'predicted':>12}{'mean KL':>10}{bounds}",
        f"{0:4}{report['initial_return']:13.6g}",
    ]
    for step in report["steps"]:
        figures = "{step:4}{return:13.6g}{difference:13.4g}{predicted:12.4g}{mean_kl:10.2g}".format_map(step)
        lines.append(figures + "".join(f"{bound.radius:10.3g}" for bound in step["bounds"].values()))
    lines.append("\nThe improvement is within each of b1 to b5 of what the surrogate predicted.")
    lines.append("Return {final_return:.6g}; the best possible is {optimal_return:.6g}.".format_map(report))
    return "\n".join(lines)
