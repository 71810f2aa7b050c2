import json
import sys

import minari
import numpy as np
import polars as pl
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

from policygrad.envs.spaces import Spaces
from policygrad.errors import UsageError
from policygrad.io.demonstrations.data_set import Episode
from policygrad.io.demonstrations.reading import read_demonstrations
from policygrad.io.demonstrations.settings import ReadSettings
from policygrad.io.demonstrations.writing import write_episodes

SPACES = Spaces(Box(-np.inf, np.inf, (2,), np.float64), Box(300, 500, (1,)))
OBS, ACTION, EPISODE = [[0.5, 1234.5], [-1e-05, 7], [2, 0.1]], [[300], [412.25], [500]], [0, 0, 1]
TEXT = "episode,obs_0,obs_1,action,note\n7,0.5,1234.5,300,a\n7,-1e-05,7,412.25,b\n3,2,0.1,500,c\n"


def read(source, spaces=SPACES, **settings):
    return read_demonstrations(source, spaces, ReadSettings(**settings))


@pytest.fixture
def csv(tmp_path):
    def read_text(text, spaces=SPACES, **settings):
        path = tmp_path / "log [1].csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path, spaces, **settings)

    return read_text


def assert_is_the_sample(data):
    np.testing.assert_array_equal(data.observation[0], np.array(OBS, np.float64), strict=True)
    np.testing.assert_array_equal(data.action[0], np.array(ACTION, np.float32), strict=True)
    assert data.episode.tolist() == EPISODE


@pytest.fixture
def minari_id(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episodes = [
        EpisodeBuffer(
            observations=np.array([*OBS[rows], [9, 9]]),
            actions=np.array(ACTION[rows], np.float32),
            **dict.fromkeys(("rewards", "terminations", "truncations"), np.zeros(len(OBS[rows]))),
        )
        for rows in (slice(2), slice(2, 3))
    ]
    spaces = {"observation_space": SPACES.observation.space, "action_space": SPACES.action.space}
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("plant/log-v0", episodes, **spaces)
    return "plant/log-v0"


def test_every_format_gives_the_same_data_set(csv, tmp_path, minari_id):
    np.savez(tmp_path / "log.npz", observations=OBS, actions=ACTION, terminals=[0, 1, 0])
    assert_is_the_sample(csv(TEXT))
    for source in (
        tmp_path / "log.npz",
        minari_id,
        tmp_path / "minari" / minari_id,
        (OBS, ACTION, ["b", "b", "a"]),
        {"obs": OBS, "action": np.ravel(ACTION), "episode_starts": [True, False, True]},
        pl.read_csv(TEXT.encode()),
    ):
        assert_is_the_sample(read(source))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(",", ";"),
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", "\t").replace(".", ","),
        TEXT.replace(",", ", "),
        "\n".join(",".join(f'"{c.replace(".", ",")}"' for c in line.split(",")) for line in TEXT.split()),
        TEXT.upper().replace("OBS_0", "Observation 0").replace("OBS_1", "obs[1]"),
        "sep=,\nAction log, line 4\n\n" + TEXT,
        TEXT.replace("\n", "\n,,,,\n\n"),
        TEXT.replace("\n", ",\n"),
        TEXT.replace(",a\n", ',"5"" pipe,\nopen"\n').replace(",b", ","),
        TEXT.replace(",a\n", ",café\n").encode("latin-1"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_is_the_same_data_set(csv, text):
    assert_is_the_sample(csv(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace(",7,", ",,"), "row 3, column obs_1: the cell is blank"),
        ("Title\n\n" + TEXT.replace("\n3,2,", "\n\n3,n/a,"), "row 7, column obs_0: 'n/a' is not a number"),
        (TEXT.replace("0.1", "nan"), "row 4, column obs_1: nan is not a finite"),
        (TEXT.replace("\n3,", "\n,"), "row 4, column episode: the cell is blank"),
        (TEXT.replace("412.25", "0.4"), "row 3, column action: 0.4 is not in Box.*--clip-actions"),
        (TEXT.replace("1234.5", '"1,234.5"'), "row 2, column obs_1: '1,234.5' is not a number"),
        (TEXT.replace(",", ";").replace(".", ",").replace(";7;", ";7.000;"), "row 3, column obs_1: '7.000'"),
        ("obs_0;obs_1;action\n1.234;2;400\n", "row 2, column obs_0: '1.234' may be thousands.*--decimal"),
        (TEXT.replace("0.1", "0,1"), "row 4: it has 6 cells, and the header 5"),
        (TEXT.replace("3,2,", "2,"), "row 4: it has 4 cells, and the header 5"),
        (TEXT.replace(",b", ',"b'), "row 3: a quotation is not closed"),
        (TEXT.replace(",b", ',5" pipe'), "quotation mark"),
        (TEXT + "Total,2.5,1241.6,404,\n", "row 5, column episode: .* totals"),
        (TEXT.replace("note", "OBS_0"), "has obs_0 twice"),
        (TEXT.replace("note", "obs_2"), "has obs_2: is it of another environment"),
        (TEXT.replace("obs_0", "obs_2"), "has no obs_0. It has: episode, obs_2.*--obs"),
        (TEXT.split("\n")[0], "has no rows"),
        ("", "has no header"),
        pytest.param("x" * 200_000, "has no header", id="one huge cell"),
        (TEXT.encode("utf-16"), "Save it as CSV UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_row_and_column(csv, text, message):
    with pytest.raises(UsageError, match=message):
        csv(text)


@pytest.mark.parametrize(("decimal", "cell"), [("point", "1.234"), ("comma", "1,234")])
def test_the_user_settles_an_ambiguous_mark(csv, decimal, cell):
    assert csv(f"obs_0;obs_1;action\n{cell};2;400\n", decimal=decimal).observation[0][0, 0] == 1.234


@given(st.permutations(range(12)))
def test_columns_bind_by_name(tmp_path_factory, order):
    path = tmp_path_factory.mktemp("order") / "log.csv"
    path.write_text(f",action,{','.join(f'obs_{i}' for i in order)}\n99,1,{','.join(map(str, order))}\n")
    data = read(path, Spaces(Box(0, 20, (12,)), Discrete(2)))
    assert data.observation[0].tolist() == [list(range(12))] and data.episode is None


def test_the_users_own_columns(csv):
    text = TEXT.replace("episode,obs_0,obs_1,action", "Run,V,v,Heat (kW)")
    assert_is_the_sample(csv(text, obs=("V", "v"), action="heat kw", episode="run"))
    assert_is_the_sample(
        read({"0": OBS, "heat kw": ACTION, "1": EPISODE}, obs=["0"], action=["heat kw"], episode="1")
    )
    assert_is_the_sample(read({"x": OBS, "u": ACTION, "done": [0, 1, 1]}, obs="x", action="u"))
    with pytest.raises(UsageError, match=r"a row of V has shape \(1,\).* has shape \(2,\)"):
        csv(text, obs="V", action="heat kw")


def test_the_space_and_never_the_values_says_whether_actions_are_discrete(csv):
    text = "obs,action\n0,-1\n1,0\n2,1.0\n"
    for space, dtype in ((Box(-1, 1, ()), np.float32), (Discrete(3, start=-1), np.int64)):
        action = csv(text, Spaces(Box(0, 2, ()), space)).action[0]
        np.testing.assert_array_equal(action, np.array([-1, 0, 1], dtype), strict=True)
    for bad, row in ((text, 2), (text.replace("-1", "0").replace("1.0", "0.5"), 4)):
        with pytest.raises(UsageError, match=f"row {row}, column action: .* is not in Discrete"):
            csv(bad, Spaces(Box(0, 2, ()), Discrete(3)))


def test_an_action_past_a_bound_is_on_it_if_rounded_or_if_the_user_says_so(csv):
    assert_is_the_sample(csv(TEXT.replace("500", "500.01")))
    assert_is_the_sample(csv(TEXT.replace("500", "620"), clip_actions=True))


def test_interleaved_episodes_are_put_together():
    assert_is_the_sample(read(tuple(np.array(rows)[[0, 2, 1]] for rows in (OBS, ACTION, EPISODE))))


def test_words_for_flags(csv):
    assert csv("obs_0,obs_1,action,done\n0,0,400,TRUE\n0,0,400,false\n").episode.tolist() == [0, 1]


MASKED = Spaces(Dict(action_mask=MultiBinary(2), x=Box(0, 1, ())), Discrete(2))


@pytest.mark.parametrize(
    ("source", "spaces", "message"),
    [
        (([*OBS, [0, 0]], ACTION), SPACES, "obs has 4 rows and action has 3"),
        (([[0, 1], [0, np.inf], [0, 1]], ACTION), SPACES, r"row 1, column obs\[1\]: inf"),
        (([[0, 1], [0]], ACTION), SPACES, "obs is not an array of numbers"),
        ((np.zeros((3, 1, 2)), ACTION), SPACES, r"has shape \(1, 2\)"),
        ({"obs": OBS, "action": ACTION, "done": [0, 2, 0]}, SPACES, "row 1, column done: 2 is not 0 or 1"),
        ([OBS, ACTION], SPACES, "This is a list"),
        (({"action_mask": [[1, 1], [1, 0]], "x": [0, 0]}, [1, 1]), MASKED, "row 1.*mask forbids"),
        (({"x": [0, 0]}, [1, 1]), MASKED, "nested as"),
        ("nowhere.csv", SPACES, "Cannot read nowhere.csv: No such file"),
    ],
)
def test_bad_arrays_are_refused(source, spaces, message):
    with pytest.raises(UsageError, match=message):
        read(source, spaces)


def test_a_strangers_files_run_no_code_and_fetch_nothing(tmp_path, minari_id, monkeypatch):
    monkeypatch.setattr(minari.storage.hosting, "download_dataset", pytest.fail)
    with pytest.raises(UsageError, match="minari download plant/other-v0"):
        read("plant/other-v0")

    np.savez(tmp_path / "pickled.npz", obs=np.array([{}, {}]), action=[300, 300])
    with pytest.raises(UsageError, match="allow_pickle=False"):
        read(tmp_path / "pickled.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "pickled.npz").read_bytes()[:100])
    with pytest.raises(UsageError, match="cut off"):
        read(tmp_path / "cut.npz")

    file = tmp_path / "minari" / minari_id / "data/metadata.json"
    metadata = json.loads(file.read_text())
    spec = {"id": "Theirs-v0", "entry_point": "this:Env", "additional_wrappers": []}
    del metadata["action_space"]
    file.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec)}))
    with pytest.raises(UsageError, match="does not give the observation and action spaces"):
        read(minari_id)
    assert "this" not in sys.modules


@pytest.mark.parametrize("name", ["log.csv", "log.npz", "log"])
def test_nested_spaces_are_read_back_exactly(tmp_path, name):
    spaces = Spaces(
        Dict(
            camera=Box(0, 255, (32, 32), np.uint8),
            arm=Tuple([Box(1e9, 1e9 + 1, (2, 3), np.float64), Discrete(3, start=-1)]),
        ),
        Tuple([MultiDiscrete([[2, 3], [4, 5]]), Box(-1, 1, ()), MultiBinary(2)]),
    )

    def samples(layout, count):
        layout.space.seed(count)
        return [np.array([part.space.sample() for _ in range(count)]) for part in layout.parts]

    episodes = [
        Episode(samples(spaces.observation, n + 1), samples(spaces.action, n), *np.ones((3, n), bool))
        for n in (3, 1)
    ]
    write_episodes(tmp_path / name, spaces, episodes)
    data = read(tmp_path / name, spaces)
    written = [[*(array[:-1] for array in it.observation), *it.action] for it in episodes]
    for found, *pieces in zip(data.observation + data.action, *written, strict=True):
        np.testing.assert_array_equal(found, np.concatenate(pieces), strict=True)
    assert data.episode.tolist() == [0, 0, 0, 1]
    assert [path.name for path in tmp_path.iterdir()] == [name]
