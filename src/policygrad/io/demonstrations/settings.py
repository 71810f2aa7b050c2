"""The settings that say how to read demonstrations."""

import dataclasses
from typing import Literal

from policygrad.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    obs: tuple[str, ...] = setting((), "Columns of the observation, in order. By default obs_0, obs_1...")
    action: tuple[str, ...] = setting((), "Columns of the action. By default action_0... or action.")
    episode: str | None = setting(None, "Column that labels each row's episode. By default episode.")
    decimal: Literal["point", "comma"] | None = setting(None, "A CSV's decimal mark, where it is ambiguous.")
    clip_actions: bool = setting(False, "Read an action beyond a bound as on it, instead of refusing it.")

    def __post_init__(self) -> None:
        for role in ("obs", "action"):
            if isinstance(name := getattr(self, role), str):
                object.__setattr__(self, role, (name,))
        super().__post_init__()
