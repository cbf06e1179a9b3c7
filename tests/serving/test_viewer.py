import contextlib
import json
import shutil
import threading
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

import etude
from etude.core.episode import Verdict
from etude.core.settings.program import Program
from etude.reward_design.trail import Trail
from etude.serving.viewer import episodes
from etude.serving.viewer.server import Viewer
from etude.storage.run import append_metrics
from tests.serving.browser import MARKUP, browsing
from tests.tiny import Colours

pytestmark = pytest.mark.slow


class Hostile(Colours):
    """Its reward pays for red, whatever the colour is."""

    def prompt(self):
        return f"{self.task['serial']} Café {MARKUP}"

    @etude.reward
    def red(self, episode):
        return float(episode.answer == "red")


@pytest.fixture(scope="module")
def root(model, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    settings = {"weights": {"success": 0}, "learning_rate": 0.02, "max_turns": 1, "eval_limit": 6, "val_limit": 2}
    run = etude.train(Hostile, model=model, run=root / "a", steps=10, temperature=1.5, **settings)
    file = root / "a/episodes/rl-000001.jsonl"
    first = list(etude.read_episodes(file))
    for episode in first:
        episode.verdict = Verdict(judge="j", group="g", score=0.5, reason=f"Because {MARKUP}")
    etude.write_episodes(file, first)
    shutil.copytree(root / "a", root / "b")
    etude.evaluate(Hostile, policy=[run, "reference"], out=root / "evals/one", price_per_hour=1, latency_tasks=1)
    trail = Trail(job={"goal": MARKUP})
    version = None
    for expression in "near", "far":
        program = Program.model_validate({"components": [{"name": "x", "expression": expression, "weight": 1}]})
        version = trail.add(version, stage="first", source="writer", program=program)
    trail.save(root / "design")
    return root


@contextlib.contextmanager
def viewing(root):
    with Viewer([str(root)], 0) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.01,), daemon=True).start()
        yield viewer.url
        viewer.shutdown()


@pytest.fixture(scope="module")
def url(root):
    with viewing(root) as url:
        yield url


@pytest.fixture
def page():
    with browsing() as page:
        yield page


@pytest.mark.parametrize("exported", [False, True])
def test_every_page_works_in_chromium_and_shows_markup_as_text(page, root, url, command, tmp_path, exported):
    if exported:
        assert command("view", root, "--export", "report.html")[0] == 0
    page.goto((tmp_path / "report.html").as_uri() if exported else url)
    curve = page.get_by_role("img", name="component: red").locator("polyline")
    expect(curve).to_have_count(2)
    page.get_by_label("Overlay b").click()
    expect(curve).to_have_count(1)

    page.get_by_role("link", name="Episodes").click()
    expect(page.locator("tbody tr")).to_have_count(40)
    page.get_by_role("button", name="More").click()
    expect(page.locator("tbody tr")).to_have_count(80)
    page.get_by_label("Kind").select_option("judged")
    expect(page.locator("tbody tr")).to_have_count(32)
    group = list(etude.Run(root / "a").episodes())[:8]
    page.get_by_label("Search").fill(f"CAFÉ {group[0].task['serial']} because")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(8)
    page.locator("a.prompt").first.click()
    expected = sorted((episode.advantages[0] for episode in group), reverse=True)
    expect(page.locator(".advantage")).to_have_text(
        [f"advantage {value:+.2f}".replace("+0.00", "0.00") for value in expected]
    )
    expect(page.locator(".given")).to_contain_text(MARKUP)
    expect(page.locator(".verdict").first).to_contain_text(MARKUP)

    page.get_by_role("link", name="Before and after").click()
    expect(page.locator("tbody tr")).to_have_count(6)
    page.locator("a.prompt").first.click()
    expect(page.locator("article b")).to_have_text(["base", "final"])

    page.get_by_role("link", name="Audit").click()
    expect(page.locator("section h2").first).to_have_text(etude.audit(root / "a").findings[0].kind.replace("_", " "))
    page.locator("section article a").first.click()
    expect(page.locator("article.chosen")).to_contain_text('say(colour="red")')

    page.get_by_role("link", name="Cost and latency").click()
    expect(page.get_by_role("img", name="against latency").locator("circle")).to_have_count(2)
    expect(page.get_by_role("img", name="against cost").locator("circle")).to_have_count(1)

    links = page.locator("aside").get_by_role("link", name="design"), page.get_by_role("link", name="Reward trail")
    # The second click comes before the first one's page is drawn.
    page.evaluate("links => links.forEach(link => link.click())", [link.element_handle() for link in links])
    expect(page.locator("h2")).to_have_text(MARKUP)
    expect(page.locator(".removed")).to_contain_text("near")
    expect(page.locator(".added")).to_contain_text("far")
    expect(page.locator("img")).to_have_count(0)


def episode_of(task_id, reward, turns=1, **fields):
    messages = [{"role": "user", "content": "Go."}]
    for turn in range(turns):
        messages += [{"role": "assistant", "content": f"Turn {turn}."}, {"role": "user", "content": "Go on."}]
    return etude.Episode(task_id=task_id, reward=reward, messages=messages[:-1], **fields)


def shown_advantages(run, step=1):
    with viewing(run) as url:
        found = httpx2.get(f"{url}/api/groups", params={"folder": run.name, "file": f"episodes/rl-{step:06d}.jsonl"})
    return [episode["advantages"] for group in found.json() for episode in group]


def write_step_as_first_release(run, played):
    lines = [episode.model_dump_json(exclude={"advantages", "forked_at"}) + "\n" for episode in played]
    (run / "episodes/rl-000001.jsonl").write_text("".join(lines))


def change_settings(run, **changes):
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"] |= changes
    (run / "run.json").write_text(json.dumps(manifest))


@pytest.fixture
def first_release_run(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "release/stored/0.1.0/run", tmp_path / "old")


def test_the_page_shows_stored_advantages_whatever_the_rewards_and_marks_a_fork(page, root, tmp_path):
    run = shutil.copytree(root / "a", tmp_path / "a")
    played = [
        episode_of("t", 1.0, turns=2, advantages=[-3.0, 0.25]),
        episode_of("t", 0.5, turns=3, advantages=[0.0, 7.0, 7.000001], forked_at=1),
        episode_of("t", 0.0),
    ]
    etude.write_episodes(run / "episodes/rl-000001.jsonl", played)
    with viewing(run) as url:
        page.goto(f"{url}/#page=episodes&tag=fork")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.locator("a.prompt").click()
        expect(page.locator(".advantage")).to_have_text(["advantage by turn -3.00 +0.25", "advantage +7.00"])
        expect(page.locator("article.chosen .badge")).to_have_text("fork")
        expect(page.locator(".fork-point + .said")).to_have_text("Turn 1.")


def test_no_advantage_is_made_up_for_a_step_of_a_method_that_stored_none(first_release_run):
    change_settings(first_release_run, method="mine.py:Mine")
    etude.write_episodes(first_release_run / "episodes/rl-000001.jsonl", [episode_of("t", 0), episode_of("t", 1)])
    assert shown_advantages(first_release_run) == [None, None]


def test_a_run_that_the_first_release_stored_shows_its_advantages(first_release_run):
    assert shown_advantages(first_release_run) == [[0, 0], [0, 0]]


@pytest.mark.parametrize("was_resumed", [False, True])
def test_a_step_without_stored_advantages_shows_those_that_were_trained(root, first_release_run, was_resumed):
    trained = etude.Run(root / "a")
    played = list(etude.read_episodes(trained.path / "episodes/rl-000001.jsonl"))
    assert any(episode.advantages[0] for episode in played)
    write_step_as_first_release(first_release_run, played)
    names = {"group_size", "advantage_scale", "negative_weight"}
    change_settings(first_release_run, **trained.settings.model_dump(include=names))
    if was_resumed:
        change_settings(first_release_run, method="grpo")
    assert shown_advantages(first_release_run) == [pytest.approx(episode.advantages) for episode in played]


@pytest.mark.parametrize(
    ("scale", "expected"), [("group", [-0.5, 1, None, -0.5, 1]), ("step", [-0.1, 0.2, None, -0.7, 1.4])]
)
def test_an_old_offline_step_compares_tasks_of_one_episode_as_it_did_in_training(first_release_run, scale, expected):
    """The two groups have spreads of 1 and 7, so their pooled spread is 5."""
    played = [episode_of(*given) for given in [("a", 0), ("a", 2), ("a", None), ("b", 0), ("c", 14)]]
    write_step_as_first_release(first_release_run, played)
    change_settings(first_release_run, group_size=4, advantage_scale=scale, negative_weight=0.5)
    shown = [None if values is None else values[0] for values in shown_advantages(first_release_run)]
    assert shown == pytest.approx(expected, abs=1e-5)


def test_curves_follow_a_run_as_it_trains(page, root, tmp_path):
    run = etude.Run(shutil.copytree(root / "a", tmp_path / "live"))
    with viewing(run.path) as url:
        page.goto(url)
        expect(page.locator(".legend")).to_contain_text("10 steps")
        append_metrics(run, run.metrics()[-1] | {"step": 11})
        expect(page.locator(".legend")).to_contain_text("11 steps")
        page.goto("about:blank")


def test_a_page_of_episodes_reads_only_its_own_and_pages_cover_all_once(url, monkeypatch):
    parsed = []
    real = episodes.parse_episode
    monkeypatch.setattr(episodes, "parse_episode", lambda *line: parsed.append(1) or real(*line))
    seen = []
    start = {}
    while start is not None:
        found = httpx2.get(f"{url}/api/episodes", params={"folder": "a", "where": "episodes/", **start}).json()
        seen += [(episode["file"], episode["line"]) for episode in found["episodes"]]
        assert len(parsed) == len(seen)
        start = found["next"] and dict(zip(("file", "line"), found["next"], strict=True))
    assert len(set(seen)) == len(seen) == 320


@pytest.mark.parametrize("host", ["example.com", "localhost.example.com", "127.0.0.1.example.com:80", ""])
def test_a_foreign_host_is_refused(url, host):
    assert [httpx2.get(url + path, headers={"Host": host}).status_code for path in ("/", "/api/folders")] == [403, 403]
    assert httpx2.get(url, headers={"Host": "localhost:9"}).status_code == 200


def test_nothing_outside_the_folders_is_served(root, tmp_path):
    run = shutil.copytree(root / "a", tmp_path / "shown/a")
    outside = shutil.copy(run / "eval/final.jsonl", tmp_path / "outside.jsonl")
    (tmp_path / "shown/linked").symlink_to(root / "b")
    with viewing(tmp_path / "shown") as url:
        assert httpx2.get(f"{url}/api/folders").json()["folders"] == [{"name": "a", "kind": "run"}]
        for folder, file in (
            ("a", "../../outside.jsonl"),
            ("a", str(outside)),
            ("..", "outside.jsonl"),
            ("a", "run.json"),
        ):
            assert httpx2.get(f"{url}/api/groups", params={"folder": folder, "file": file}).status_code == 400
        assert (
            httpx2.get(f"{url}/%2e%2e/outside.jsonl").status_code == httpx2.get(f"{url}/a/run.json").status_code == 404
        )
        (run / "episodes/rl-000099.jsonl").symlink_to(outside)
        assert "link out of a" in httpx2.get(f"{url}/api/episodes?folder=a").json()["error"]


def test_a_damaged_file_and_a_wrong_folder_are_named(root, tmp_path, command):
    run = shutil.copytree(root / "a", tmp_path / "a")
    (run / "eval/final.jsonl").write_text(json.dumps({"no": "episode"}))
    with viewing(run) as url:
        assert "eval/final.jsonl, line 1" in httpx2.get(f"{url}/api/tasks?folder=a").json()["error"]
    assert "holds none" in command("view", run / "adapter")[2]
    assert "is no HTML file" in command("view", root, "--export", run / "run.json")[2]
