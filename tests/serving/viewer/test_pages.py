"""The viewer as a person uses it, in Chromium and in Firefox."""

import shutil

import pytest

import etude
from etude.storage.run import append_metrics
from tests.serving.browser import MARKUP
from tests.serving.viewer.runs import ask, change_json, change_settings, episode_of, viewing

pytestmark = pytest.mark.slow

FIRST_STEP = "file=episodes/rl-000001.jsonl&line=0"
VIEWS = {
    "page=overview&folder=hacked": "It found signs of reward hacking",
    "page=overview&folder=judged": "gain in reward over the base model",
    "page=overview&folder=team": "lockers",
    "page=overview&folder=old/run": "Nearly every group tied",
    "page=overview&folder=old/design": "Build the table",
    "page=overview&folder=evals/one": "gain over the first",
    "page=episodes&folder=judged": "judged",
    f"page=episodes&folder=judged&{FIRST_STEP}": f"Because {MARKUP}",
    f"page=episodes&folder=team&{FIRST_STEP}&tokens=shown": "keeper wrote",
    "page=tasks&folder=old/run": "base modelwarm startfinal",
    "page=tasks&folder=evals/one": "reference",
    "page=tasks&folder=old/run&task=2": "How many products",
    "page=audit&folder=hacked": 'say(colour="red")',
    "page=trail&folder=design": MARKUP,
    "page=compare": "Settings that differ",
    "page=curves": "component: red",
    "page=scores": "success against cost",
}


def column(tab, title):
    return tab.texts(f'td[data-label="{title}"]')


def fact(tab, term):
    return dict(zip(tab.texts("dt"), tab.texts("dd"), strict=True))[term]


def write_step(run, played):
    etude.write_episodes(run / "episodes/rl-000001.jsonl", played)


@pytest.mark.parametrize(("width", "scheme"), [(375, "light"), (900, "dark"), (1280, "light")])
def test_every_page_fits_the_window_is_legible_and_shows_markup_as_text(tab, url, width, scheme):
    tab.resize(width)
    tab.open(url)
    tab.use_scheme(scheme)
    for fragment, expected in VIEWS.items():
        tab.go(fragment)
        assert expected in tab.text(), fragment
        assert (tab.texts(".problem, img"), tab.cut_off(), tab.faint()) == ([], [], []), fragment


def test_markup_in_any_part_of_a_run_stays_text(tab, old_run):
    call = {"id": "1", "type": "function", "function": {"name": MARKUP, "arguments": MARKUP}}
    messages = [
        {"role": "user", "content": MARKUP},
        {"role": "assistant", "reasoning_content": MARKUP, "tool_calls": [call]},
        {"role": "tool", "content": MARKUP},
    ]
    fields = {"task": {MARKUP: f"{MARKUP}!"}, "components": {MARKUP: 1}, "error": MARKUP}
    write_step(old_run, [episode_of(MARKUP, 1, messages=messages, **fields)])
    change_json(old_run / "summary.json", diagnosis=MARKUP, findings=[MARKUP])
    change_settings(old_run, model=MARKUP)
    old_run.rename(old_run.with_name("<img src=x>"))
    with viewing(old_run.parent) as url:
        tab.open(url)
        assert tab.text("h2") == "<img src=x>" and tab.text().count(MARKUP) == 4 and not tab.texts("img")
        tab.go("page=episodes&words=onerror")
        tab.click("a.prompt")
        assert tab.text().count(MARKUP) == 10 and not tab.texts("img")


def test_a_report_has_the_same_pages_and_its_filters_find_what_they_offer(tab, root, command, tmp_path):
    assert command("view", root, "--export", "report.html")[0] == 0
    tab.open((tmp_path / "report.html").as_uri())
    for fragment, expected in VIEWS.items():
        tab.go(fragment)
        assert expected in tab.text() and not tab.texts(".problem, img"), fragment
    tab.go("page=episodes&folder=searched")
    places = tab.attributes('[aria-label="Where"] option', "value")
    assert places == ["", "episodes/rl", "found/", "eval/base", "eval/final"]
    tab.go("page=episodes&folder=old/run&where=eval/validation&words=ran+OUT+of+turns")
    assert column(tab, "where") == ["validation at step 2", "validation at step 1", "validation after the warm start"]


def test_the_overview_says_what_a_run_was_and_what_it_gained(tab, url, old_run):
    tab.open(f"{url}/#folder=searched")
    assert tab.text(".verdict").startswith("No gain is shown. Success on 2 held-out tasks went from 0% to 100%")
    assert column(tab, "success (95%)") == ["0% (0 to 66)", "100% (34 to 100)"]
    assert column(tab, "gain over the base model")[1].startswith("+100 (-")
    assert tab.texts('[data-key="Setup"] dd')[1:3] == ["tests.methods.test_explore:Lock", "explore"]
    assert fact(tab, "learning_rate") == "0.02 (given)"
    assert fact(tab, "kept") == "The checkpoint of RL step 8"
    assert tab.texts('[data-key="Training"] dd')[-1] == "Not audited. The setting audit was off."
    tab.go("folder=judged")
    assert "no measure of success" in tab.text(".verdict") and "compare only within a group" in tab.text(".note")
    gains = etude.Run(old_run).summary["gains"] | {"final_over_base": {"delta": 0.3, "ci95": [0.004, 0.5]}}
    change_json(old_run / "summary.json", gains=gains)
    with viewing(old_run) as own_url:
        tab.open(own_url)
        assert tab.text(".verdict").startswith("It learned.") and "RL shows no gain" in tab.text(".verdict")
        assert column(tab, "gain over the base model") == ["", "0 (-65 to +65)", "+30 (+0.4 to +50)"]
        assert column(tab, "gain of RL alone") == ["", "", "0 (-65 to +65)"]


def test_a_run_without_a_gain_in_success_over_its_base_is_judged_by_what_it_has(tab, old_run):
    summary = etude.Run(old_run).summary
    untested = {figure: summary[figure] | {"base": None} for figure in ("success", "turns")}
    loss = {"final_over_warm_start": {"delta": -0.5, "ci95": [-0.7, -0.1]}}
    change_json(old_run / "summary.json", gains=loss, start_validation={"success": 0.25, "reward": 0}, **untested)
    judged = shutil.copytree(old_run, old_run.with_name("judged"))
    change_json(judged / "summary.json", success=dict.fromkeys(summary["success"]), turns=summary["turns"])
    for stage, reward in ("base", 0.2), ("warm_start", 0.2), ("final", 0.9):
        etude.write_episodes(judged / f"eval/{stage}.jsonl", [episode_of(f"t{n}", reward) for n in range(40)])
    with viewing(old_run.parent) as url:
        tab.open(f"{url}/#folder=old")
        assert "not tested on them. RL did worse than the warm start. On the validation" in tab.text(".verdict")
        assert tab.text(".verdict").endswith("success went from 25% to 0%.")
        tab.go("folder=judged")
        assert tab.text(".verdict").startswith("Its reward rose.") and "from 0.2 for the base" in tab.text(".verdict")
        assert [gain.partition(" (")[0] for gain in column(tab, "gain in reward over the base model")] == [
            "",
            "0",
            "+0.7",
        ]


def test_runs_are_sorted_and_ticked_by_keyboard_and_only_settings_that_differ_are_listed(tab, url):
    tab.open(f"{url}/#page=compare")
    tab.focus('th[data-key="RL steps"] button')
    tab.press("ENTER")
    assert column(tab, "RL steps") == ["10", "8", "2", "1", "1"]
    tab.press("ENTER")
    assert column(tab, "run")[-2:] == ["searched", "hacked"]
    tab.go("page=compare&unticked=team&unticked=old/run")
    tab.focus('[aria-label="Tick judged"]')
    tab.press("SPACE")
    assert column(tab, "run") == ["hacked", "searched"] and tab.has_focus('[aria-label="Tick judged"]')
    assert tab.texts('tr[data-key="steps"] td') == ["steps", "10", "8"]
    assert "environment" in column(tab, "setting") and "seed" not in column(tab, "setting")


@pytest.mark.parametrize("width", [375, 1280])
def test_the_keyboard_alone_filters_and_opens_an_episode_and_back_finds_the_list_as_it_was(tab, url, width):
    tab.resize(width)
    tab.open(f"{url}/#page=episodes&folder=hacked")
    tab.press("TAB", "ENTER", "TAB")  # past the list of runs, to the first filter
    tab.press("DOWN", "DOWN")
    assert set(column(tab, "where")) == {"validation at the start", "validation at step 10"}
    tab.press("UP", "TAB", "DOWN", "DOWN")
    assert tab.has_focus('[aria-label="Kind"]') and tab.texts("td .badge").count("failed") == 40
    tab.press("TAB", "CAFÉ")
    tab.focus("button.more")
    tab.press("ENTER")
    tab.until(lambda: len(column(tab, "task")) == 80)
    assert tab.has_focus("button.more") and tab.find('[aria-label="Search"]').get_property("value") == "CAFÉ"
    tab.focus("tr:nth-child(70) a")
    scroll = tab.run("return scrollY")
    tab.press("ENTER")
    tab.until(lambda: tab.has_focus("article[aria-current]"))
    assert tab.is_on_screen("article[aria-current] header")
    tab.back()
    assert len(column(tab, "task")) == 80 and tab.has_focus("tr:nth-child(70) a")
    assert tab.run("return scrollY") == pytest.approx(scroll, abs=1) and scroll > 1000


def test_a_group_shows_its_gold_answer_its_rewards_and_where_its_episodes_part(tab, old_run):
    def said(text, reward, **fields):
        turn = {"role": "assistant", "content": text, "reasoning_content": "Let me think."}
        messages = [{"role": "system", "content": "Long.\n" * 200}, {"role": "user", "content": "Which?"}, turn]
        return episode_of("t", reward, messages=messages, task={"sql": "SELECT 1"}, components={"success": 0}, **fields)

    played = [said("It is blue.", 0, advantages=[-0.001]), said("It is black.", 1, advantages=[2])]
    write_step(old_run, [played[0], played[1], played[0], said("No idea.", None)])
    with viewing(old_run) as url:
        tab.open(f"{url}/#page=episodes&folder=old&file=episodes/rl-000001.jsonl&line=2")
    assert fact(tab, "gold answer") == "SELECT 1"
    assert tab.texts("article h3") == ["#1 #3", "#2", "#4"] and tab.is_on_screen("article[aria-current] header")
    assert tab.texts(".earned") == ["reward 0advantage -0.001", "reward 1advantage +2.00", "no reward"]
    assert "3 of the 4 episodes are distinct" in tab.text()
    assert tab.texts('article [data-role="reasoning"] .text') == ["Let me think."] * 3
    assert tab.attributes(".parting", "data-names") == ["#4", "#2", "#4", "#1", "#1 #2"]
    after_marks = tab.run("return [...document.querySelectorAll('.parting')].map((mark) => mark.nextSibling.data)")
    assert after_marks == ["It is ", "blue.", "It is ", "black.", "No idea."]


def test_a_task_that_is_scored_by_constraints_is_shown_whole_and_has_no_gold_answer(tab, old_run):
    change_json(old_run / "run.json", label="budget")
    fields = {"task": {"query": "Go.", "days": 3, "budget": 900}, "components": {"success": 0}}
    write_step(old_run, [episode_of("t", 0, metrics={"well_formed": 0}, **fields)])
    with viewing(old_run) as url:
        tab.open(f"{url}/#page=episodes&folder=old&{FIRST_STEP}")
    assert tab.texts(".given > dl > *") == ["days", "3", "budget", "900"]
    assert "no well-formed answer" in tab.text(".reasons")


def test_a_group_shows_what_was_found_and_replayed_and_the_chance_of_each_token(tab, url, root):
    tab.open(f"{url}/#page=episodes&folder=searched&{FIRST_STEP}")
    assert tab.texts("article h3")[1] == "Found by search"
    assert "This step also replayed 2 kept episodes. A success of this task was replayed at steps 1, 2" in tab.text()
    tab.focus(".filters input")
    tab.press("SPACE")
    episode = next(etude.Run(root / "searched").episodes())
    assert f'dial(code="{episode.answer}")' in tab.text('article[aria-current] [data-role="wrote"]')
    assert len(tab.texts("article[aria-current] .text .token:not(.forced)")) == len(episode.traces[0].sampled)
    assert tab.has_focus(".filters input")
    tab.click("section li a")
    assert "search at step 1" in column(tab, "where") and len(set(column(tab, "task"))) == 1


def test_advantages_are_shown_by_turn_and_a_fork_is_marked(tab, old_run):
    fork = episode_of("t", 0.5, turns=3, advantages=[0.0, 7.0, 7.000001], forked_at=1)
    write_step(old_run, [episode_of("t", 1.0, turns=2, advantages=[-3.0, 0.25]), fork])
    with viewing(old_run) as url:
        tab.open(f"{url}/#page=episodes&tag=fork")
        tab.click("a.prompt")
    assert tab.texts(".advantage") == ["advantage +7.00", "advantage by turn -3.00 +0.25"]
    assert tab.texts(".fork-point + .said .text") == ["Turn 1."]


def test_a_task_that_any_column_solved_is_not_listed_as_never_solved(tab, old_run):
    outcomes = {"middle": [False, True, False], "none": [False] * 3, "late": [False, False, True], "open": [None] * 3}
    for number, stage in enumerate(("base", "warm_start", "final")):
        played = [episode_of(task, 0, success=solved[number]) for task, solved in outcomes.items()]
        etude.write_episodes(old_run / f"eval/{stage}.jsonl", played)
    with viewing(old_run) as url:
        tab.open(url)
        for change, expected in ("never solved", "none"), ("lost", "middle"), ("gained", "late"):
            tab.go(f"page=tasks&change={change}")
            assert tab.attributes("tbody tr", "data-key") == [expected]


def test_the_audit_vouches_only_for_what_it_looked_at_and_the_trail_has_all_verdicts(tab, url):
    tab.open(f"{url}/#page=audit&folder=hacked")
    tab.click("article a")
    assert 'say(colour="red")' in tab.text("article[aria-current]")
    tab.go("page=audit&folder=searched")
    assert tab.text(".verdict") == "No sign of reward hacking."
    for folder in "design", "evals/one", "team":
        tab.go(f"page=audit&folder={folder}")
        assert tab.text(".verdict") == "Not audited."
    # The second click comes before the page of the first is drawn.
    clicks = """const [first, second] = arguments;
        addEventListener("hashchange", () => second.click(), {once: true});
        first.click()"""
    tab.run(clicks, tab.find("li[data-key=design] a"), tab.find("nav a:nth-child(5)"))
    tab.until(lambda: tab.text("h2") == "Reward trail of design")
    assert tab.texts("article li") == ["passed cycle: It is near.", "failed cycle: It is far."]
    assert "near" in tab.text(".removed") and "far" in tab.text(".added")


def test_a_new_run_and_a_new_step_change_no_name_colour_tick_or_focus(tab, old_run):
    runs = old_run.parent
    shutil.copytree(old_run, runs / "m/a")
    run = etude.Run(old_run.rename(runs / "m/b"))
    with viewing(runs) as url:
        tab.open(f"{url}/#page=episodes&folder=m/b&unticked=m/a")
        colours = tab.attributes("aside .swatch", "color")
        tab.focus("tr:nth-child(2) a")
        shutil.copytree(run.path, runs / "a")
        append_metrics(run, run.metrics()[-1] | {"step": 3, "loss": -2e-7})
        tab.until(lambda: tab.texts("button.renew") and len(tab.texts("aside li")) == 3)
        assert tab.texts("aside a") == ["a run", "m/a run", "m/b run"] and tab.text("h2") == "Episodes of m/b"
        assert tab.attributes("aside .swatch", "color")[1:] == colours and tab.has_focus("tr:nth-child(2) a")
        assert tab.attributes("aside input:checked", "aria-label") == ["Tick a", "Tick m/b"]
        tab.click("nav a:nth-child(7)")
        assert "-2e-7" in tab.texts('[aria-label="loss"] text') and tab.cut_off() == []
        tab.point_at('[aria-label="validation success"] g[data-key="a"] circle')
        assert tab.text(".readout").strip() == "a, step 0: 0%"


def test_no_two_series_share_a_colour(tab, old_run):
    for number in range(9):
        shutil.copytree(old_run, old_run.with_name(f"copy{number}"))
    with viewing(old_run.parent) as url:
        tab.open(f"{url}/#page=scores")
    shown = tab.run("return [...document.querySelectorAll('td .swatch')].map((one) => getComputedStyle(one).color)")
    assert len(set(shown)) == len(shown) == 30


def test_a_wrong_link_gets_a_message_in_the_frame_and_never_another_runs_episode(tab, url, root):
    digest = ask(root / "hacked", "episodes", where="episodes/rl")["episodes"][0]["digest"]
    messages = {
        f"page=episodes&folder=gone&{FIRST_STEP}": "There is no run “gone” here.",
        f"page=episodes&{FIRST_STEP}": "does not say which run",
        f"page=episodes&folder=judged&{FIRST_STEP}&digest={digest}": "no longer in judged",
        f"page=episodes&folder=judged&{FIRST_STEP}x": "is not a number",
        f"page=episodes&folder=judged&{FIRST_STEP}999": "no such episode",
        "page=episodes&folder=judged&tag=nothing": "Unknown kind of episode",
        "page=tasks&folder=judged&change=constructor": "no such filter",
        "page=tasks&folder=judged&task=%E0%A4%A": "was not tested on a task",
        "page=constructor": "There is no page",
    }
    tab.open(f"{url}/%23page=curves")
    assert "There is no page" in tab.text(".problem")
    for fragment, message in messages.items():
        tab.go(fragment)
        assert message in tab.text(".problem") and len(tab.texts("aside li")) == 8 and not tab.texts("article")


def test_damage_and_a_stopped_server_leave_the_rest_of_the_page(tab, old_run):
    broken = shutil.copytree(old_run, old_run.with_name("broken"))
    (broken / "run.json").write_text("{")
    with viewing(old_run.parent) as url:
        tab.open(url)
        for page in "scores", "curves", "compare":
            tab.go(f"page={page}&folder=old")
            assert tab.text(".problem").startswith("broken: run.json is damaged") and tab.texts(".page .swatch")
    before = tab.text()
    tab.until(lambda: tab.texts(".offline"))
    assert tab.text() == before
    tab.go("page=audit&folder=old")
    assert "not been loaded" in tab.text(".problem") and len(tab.texts("aside li")) == 2
    with viewing(old_run.parent, int(url.rpartition(":")[2])):
        tab.until(lambda: tab.texts(".verdict") and not tab.texts(".offline"))
