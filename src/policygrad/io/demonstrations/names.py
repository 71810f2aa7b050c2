"""Which named columns or arrays hold the observation, the action and the episode."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from policygrad.envs.layout import Layout, Part
from policygrad.errors import UsageError
from policygrad.io.demonstrations.settings import ReadSettings

EPISODE_LABELS = ("episode", "episodes", "episode_id")
EPISODE_STARTS = ("episode_start", "episode_starts")
EPISODE_ENDS = (
    *("terminated", "terminations", "terminal", "terminals"),
    *("truncated", "truncations", "timeout", "timeouts"),
    *("done", "dones"),
)
NAMES_SHOWN = 12


class Group(NamedTuple):
    """Side by side, the named arrays hold these parts."""

    names: list[str]
    parts: Sequence[Part]


class Binding(NamedTuple):
    obs: list[Group]
    action: list[Group]
    label: str | None  # of each row's episode
    flags: list[str]  # of the first or last rows of episodes, where there is no label

    @property
    def numeric(self) -> list[str]:
        return [name for group in self.obs + self.action for name in group.names] + self.flags


def plain(name: str) -> str:
    """One spelling for `Obs 0`, `obs[0]` and `observation_0`."""
    words = re.findall(r"[^\W_]+", name.casefold()) or [""]
    short = {"observation": "obs", "observations": "obs", "actions": "action"}
    return "_".join([short.get(words[0], words[0]), *words[1:]])


def array_name(role: str, part: Part) -> str:
    return "_".join([role, *map(str, part.path)])


def column_names(role: str, part: Part) -> list[str]:
    name = array_name(role, part)
    return [f"{name}_{index}" for index in range(part.size)] if part.shape else [name]


def require_distinct(names: Iterable[str], role: str) -> None:
    for name, count in collections.Counter(map(plain, names)).items():
        if count > 1:
            raise UsageError(f"{name} would stand for two elements of {role}. Each needs a name of its own.")


class Names:
    """The names that a source offers."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._names, self._source = names, source
        self._by_spelling = collections.defaultdict(list)
        for name in names:
            self._by_spelling[plain(name)].append(name)

    def bind(self, observation: Layout, action: Layout, settings: ReadSettings) -> Binding:
        obs_groups = self._groups("obs", observation, settings.obs)
        action_groups = self._groups("action", action, settings.action)
        binding = Binding(obs_groups, action_groups, None, [])
        if settings.episode is not None:
            return binding._replace(label=self._chosen(settings.episode, "episode"))
        if labels := self._present(EPISODE_LABELS):
            return binding._replace(label=labels[0])
        return binding._replace(flags=self._present(EPISODE_STARTS) or self._present(EPISODE_ENDS))

    def _groups(self, role: str, layout: Layout, chosen: Sequence[str]) -> list[Group]:
        if chosen:
            return [Group([self._chosen(name, role) for name in chosen], layout.parts)]
        groups = [Group(self._usual(role, part), [part]) for part in layout.parts]
        require_distinct((name for group in groups for name in group.names), role)
        return groups

    def _chosen(self, name: str, flag: str) -> str:
        """The user's exact spelling comes first, since it may tell `V` from `v`."""
        is_exact = self._by_spelling.get(plain(name), []).count(name) == 1
        return name if is_exact else self._find(name, f"Check --{flag}.")

    def _usual(self, role: str, part: Part) -> list[str]:
        whole = array_name(role, part)
        if self._has(whole) and not self._has(f"{whole}_0"):
            wanted = [whole]
        else:
            wanted = [f"{whole}_{index}" for index in range(part.size)]
        hint = f"The space {part.space} has size {part.size}. Name your own columns with --{role}."
        names = [self._find(name, hint) for name in wanted]
        if self._has(surplus := f"{whole}_{part.size}"):
            raise UsageError(f"{self._source} has {surplus}: is it of another environment? {hint}")
        return names

    def _has(self, name: str) -> bool:
        return plain(name) in self._by_spelling

    def _present(self, names: Sequence[str]) -> list[str]:
        return [self._find(name, "") for name in names if self._has(name)]

    def _find(self, name: str, hint: str) -> str:
        alike = self._by_spelling.get(plain(name), [])
        if not alike:
            shown = ", ".join(self._names[:NAMES_SHOWN]) + ", ..." * (len(self._names) > NAMES_SHOWN)
            raise UsageError(f"{self._source} has no {name}. It has: {shown}. {hint}")
        if len(alike) > 1:
            raise UsageError(f"{self._source} has {name} twice: {alike[0]!r} and {alike[1]!r}. Rename one.")
        return alike[0]
