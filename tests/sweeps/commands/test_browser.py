"""What `groksweep ui` links to, in a real browser, on more runs than MLflow loads at once."""

import math
import re
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import requests

import groksweep
from groksweep.cluster.tracking.client import client_for
from groksweep.cluster.tracking.view import page_by_arm
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.search import Range
from groksweep.sweeps.design.study import Arm
from groksweep.sweeps.reporting.writing import current_report
from tests import browsing, searches
from tests.browsing import MARKS, PATIENCE_MS, expect
from tests.charted import WAVERING, WIDE, contrast
from tests.processes import Command
from tests.sweeping import swept
from tests.tiny import tiny_study, train

pytestmark = MARKS

ARMS = ("baseline", "λ <b>1</b>", "easy")
STUDY = tiny_study(
    Arm(ARMS[0]),
    Arm(ARMS[1], method="linear_srip", strength=1, lr=0.05),
    Arm(ARMS[2], grok_accuracy=0.01),
    name="étude #1",
    seeds=range(36),
    horizon=Epochs(2),
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = train(tmp_path_factory.mktemp("results"), STUDY)
    current_report(folder, rebuild=True)
    return groksweep.load(STUDY, dir=folder.results)


@pytest.fixture(scope="module")
def ui(results):
    for study in (WAVERING, WIDE):
        swept(results.path.parent, study)
    with Command("ui", "--dir", ".", cwd=results.path.parent) as command:
        command.wait_until(lambda: "Ctrl-C stops it" in command.stderr)
        yield command


browser = browsing.browser


@contextmanager
def visit(browser, ui, study, height=1000, **options):
    """A first visit to the printed link."""
    with browser.new_context(viewport={"width": 1280, "height": height}, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        requested = []
        context.on("request", lambda request: requested.append(request.url))
        page = context.new_page()
        page.goto(link(ui, study))
        expect_runs(page, len(study.arms) * len(study.seeds))
        yield page
    assert [url for url in requested if not re.match(r"(blob:)?http://127\.0\.0\.1:", url)] == []


@pytest.fixture
def page(browser, ui):
    with visit(browser, ui, STUDY) as page:
        yield page


def link(ui, study):
    return re.search(rf"^{study.name}: (\S+)", ui.stdout, re.MULTILINE)[1]


def number_of(ui, study):
    return re.search(r"/experiments/(\d+)", link(ui, study))[1]


def expect_runs(page, count):
    expect(page.get_by_text(re.compile(f"^{count} matching runs"))).to_be_visible()


def cards(page):
    return page.get_by_test_id("experiment-view-compare-runs-card")


def traces(card):
    card.scroll_into_view_if_needed()
    return card.locator(".js-plotly-plot").evaluate(
        "plot => plot.data.map(({ uuid, x, y, names, marker }) => ({ uuid, x, y, names, marker }))"
    )


def means_in(card):
    """What is drawn, by arm and step."""
    return {
        line["uuid"].removeprefix("param.arm."): {
            x: y
            for x, y in zip(line["x"], line["y"], strict=True)
            if y is not None and not math.isnan(y)
        }
        for line in traces(card)
        if line["uuid"]
    }


def bars_in(card):
    (bars,) = traces(card)
    return dict(zip(bars["names"], bars["x"], strict=True))


def site_and_token(ui):
    return re.search(r"(http://\S+)/\?token=(\w+)#", ui.stdout).groups()


def group(page, arm):
    return page.get_by_role("gridcell").filter(has_text=f"Group: {arm}")


def unfold(page, arm):
    group(page, arm).locator("svg").first.click()


def search(page, query):
    page.get_by_test_id("search-box").fill(query)
    page.get_by_test_id("search-box").press("Enter")


def test_the_link_opens_kappa_by_arm_over_all_runs(page, results):
    for arm in ARMS:
        expect(group(page, arm).get_by_role("status")).to_have_text("36")
    expect(cards(page).nth(1).get_by_role("heading")).to_have_text("kappa")
    means = results.histories().pivot_table("kappa", index="epoch", columns="arm")
    assert means_in(cards(page).nth(1)) == {arm: pytest.approx(dict(means[arm])) for arm in ARMS}

    search(page, "params.seed = '9'")  # as text, the last
    expect(page.get_by_text("3 matching runs")).to_be_visible()
    unfold(page, "easy")
    page.get_by_role("link", name="easy seed 9").click()
    run_id = results.runs.set_index(["arm", "seed"]).loc[("easy", 9), "run_id"]
    expect(page.get_by_text(run_id).first).to_be_visible()


def test_a_mean_is_true_where_runs_keep_other_steps_and_ends_where_one_stops(browser, ui, results):
    wavering = groksweep.load(WAVERING, dir=results.path.parent)
    curves = wavering.histories().pivot_table("score", "step", ["arm", "seed"])
    with visit(browser, ui, WAVERING, height=2000) as page:
        for arm, drawn in means_in(cards(page).first).items():
            true = curves[arm].dropna().mean(axis=1)
            assert drawn == pytest.approx(dict(true[list(drawn)]))
            assert len(drawn) > 150
            assert 0.9 * true.index[-1] < max(drawn)
        assert cards(page).get_by_role("heading").all_inner_texts() == ["score", "time", "event"]
        assert bars_in(cards(page).nth(1)) == pytest.approx(
            dict(wavering.runs.groupby("arm")["time"].mean())
        )

        unfold(page, "steady")
        page.get_by_role("link", name="steady seed 1").click()
        page.get_by_role("tab", name="Model metrics").click()
        alone, *_ = traces(cards(page).filter(has=page.get_by_role("heading", name="score")))
        assert len(alone["x"]) == 320  # MLflow's most: by itself, a run keeps its swings


def expect_whole_names(page):
    names = page.locator(".ag-cell span[title]").filter(has_text="Group: ")
    expect(names).to_have_count(25)
    page.wait_for_function(
        """names => names.every(name => {
            const [own, cell] = [name, name.closest(".ag-cell")].map(e => e.getClientRects()[0]);
            const isWhole = name.scrollWidth <= name.clientWidth && own.height <= 32;
            return isWhole && own.right < cell.right;
        })""",
        arg=names.element_handles(),
    )


def test_25_arms_have_colours_of_their_own_and_whole_names_on_a_dark_page(browser, ui, results):
    wide = groksweep.load(WIDE, dir=results.path.parent)
    with visit(browser, ui, WIDE, height=1400, color_scheme="dark") as page:
        expect(page.get_by_text("Compared by lowest cost")).to_be_visible()
        expect(cards(page).get_by_role("heading")).to_have_text(["cost", "compared"])
        assert bars_in(cards(page).last) == pytest.approx(
            dict(wide.runs.groupby("arm")["compared"].mean())
        )
        colours = traces(cards(page).last)[0]["marker"]["color"]
        assert len(set(colours)) == 25
        ground = cards(page).last.evaluate("card => getComputedStyle(card).backgroundColor")
        ground = "#" + bytes(map(int, re.findall(r"\d+", ground))).hex()
        assert contrast(ground, "#000000") < 1.5
        assert min(contrast(ground, colour) for colour in colours) > 2
        expect_whole_names(page)


def test_a_study_that_is_chosen_from_the_list_opens_on_its_runs_by_arm(browser, ui):
    with visit(browser, ui, WAVERING, height=1400) as page:
        page.get_by_test_id("experiment-observatory-link").click()
        page.get_by_role("link", name=WIDE.name, exact=True).click()
        expect_runs(page, 50)
        expect_whole_names(page)


def assert_view_outlasts_reload_and_back(page, *, is_folded):
    def assert_is_by_arm():
        expect(group(page, "quick")).to_be_visible()
        expect(page.get_by_text("score, by step")).to_be_visible()

    page.reload()
    assert_is_by_arm()
    if is_folded:
        unfold(page, "steady")
    page.get_by_role("link", name="steady seed 0", exact=True).click()
    expect(page.get_by_role("tab", name="Model metrics")).to_be_visible()
    page.go_back()
    assert_is_by_arm()


def test_the_view_outlasts_reload_and_back(browser, ui):
    with visit(browser, ui, WAVERING) as page:
        assert_view_outlasts_reload_and_back(page, is_folded=True)


def test_another_server_draws_every_run_and_keeps_the_view_once_it_is_saved(browser, ui):
    """With MLflow's own page in the place of ours, this is any MLflow server."""
    site, token = site_and_token(ui)
    bearer = {"Authorization": f"Bearer {token}"}
    size = {"width": 1280, "height": 1000}
    with browser.new_context(extra_http_headers=bearer, viewport=size) as context:
        context.set_default_timeout(PATIENCE_MS)
        own = requests.get(f"{site}/static-files/index.html", headers=bearer).text
        context.route(f"{site}/", lambda route: route.fulfill(body=own, content_type="text/html"))
        (page := context.new_page()).goto(f"{site}/{page_by_arm(number_of(ui, WAVERING))}")
        page.get_by_role("button", name="Override saved view").click()
        assert len(means_in(cards(page).first)) == 6  # each run, since a mean could be wrong there
        assert_view_outlasts_reload_and_back(page, is_folded=False)


def test_a_browser_needs_the_link_once_and_is_left_on_its_page(page, browser, ui):
    site, token = site_and_token(ui)
    assert token not in page.url
    assert token not in page.evaluate("document.cookie")
    assert urlsplit(page.url).fragment.startswith(f"/experiments/{number_of(ui, STUDY)}/runs?")
    assert page.request.get(f"{site}/version").ok
    with browser.new_context() as stranger:
        visit = stranger.new_page()
        assert visit.goto(page.url).status == 401
        expect(visit.get_by_text("groksweep ui")).to_be_visible()


def test_nothing_is_served_or_changed_without_the_token(ui, monkeypatch):
    site, token = site_and_token(ui)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token)
    client = client_for(site)
    run_id = re.search(r"/runs/(\w+)/artifacts", ui.stderr)[1]
    tag = {"experiment_id": "1", "key": "note", "value": "mine"}
    for path, body in {
        "": None,
        "health": None,
        "static-files/favicon.ico": None,
        "api/2.0/mlflow/experiments/get?experiment_id=1": None,
        "api/2.0/mlflow-artifacts/artifacts": None,
        f"get-artifact?path=report.html&run_uuid={run_id}": None,
        "graphql": {"query": "{ __typename }"},
        "ajax-api/2.0/mlflow/experiments/set-experiment-tag": tag,
    }.items():
        for shown, status in {"": 401, token[:-1]: 401, token: 200}.items():
            assert "note" not in client.get_experiment("1").tags
            headers = {"Authorization": f"Bearer {shown}"} if shown else {}
            method = "POST" if body else "GET"
            answer = requests.request(method, f"{site}/{path}", json=body, headers=headers)
            assert answer.status_code == status, path
    assert client.get_experiment("1").tags["note"] == "mine"
    assert ui.family("uvicorn")
    assert not ui.family(token)


def test_censored_runs_can_be_filtered(page, results):
    censored = results.runs.query("outcome == 'censored'")["arm"].value_counts()
    assert 0 < censored.sum() < len(results.runs)
    search(page, "tags.outcome = 'censored'")
    expect(page.get_by_text(f"{censored.sum()} matching runs")).to_be_visible()
    for arm, runs in censored.items():
        expect(group(page, arm).get_by_role("status")).to_have_text(str(runs))


def test_two_runs_can_be_compared_and_the_link_then_opens_all_again(page, ui, results):
    search(page, "params.seed = '0'")
    expect(page.get_by_text("3 matching runs")).to_be_visible()
    for arm in ARMS[:2]:
        unfold(page, arm)
        page.get_by_role("row").filter(has_text=f"{arm} seed 0").get_by_role(
            "checkbox"
        ).first.click()
    curves = results.histories().query("seed == 0").pivot_table("val_accuracy", "epoch", "arm")
    page.wait_for_function(
        """curves => Object.entries(curves).every(([arm, ys]) =>
            document.querySelector('.js-plotly-plot')?.data?.some(line =>
            line.uuid == `param.arm.${arm}` && ys.every((y, i) => Math.abs(line.y[i] - y) < 1e-9)
        ))""",
        arg=curves.to_dict("list"),
    )
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()

    expect(
        page.get_by_role("row", name=re.compile("^method (baseline|linear_srip)"))
    ).to_be_attached()
    for kappa in results.runs.query("seed == 0 and arm != 'easy'")["kappa"]:
        expect(page.get_by_role("grid").get_by_text(f"{kappa:.4g}").first).to_be_attached()

    page.goto(link(ui, STUDY))
    expect_runs(page, 108)
    expect(page.get_by_test_id("search-box")).to_have_value("")
    expect(group(page, "easy").get_by_role("status")).to_have_text("36")


def test_the_report_is_attached_with_its_tables_and_figures(page, ui, results):
    with page.expect_popup() as opened:
        page.get_by_role("link", name="The report, with its tables and figures").click()
    page = opened.value
    expect(page.frame_locator("iframe").get_by_text("Of 108 runs")).to_be_visible()
    assert page.url in re.sub(r"\?token=\w+", "", ui.stderr)
    report = page.frame_locator("iframe")
    expect(report.locator("#curves canvas").first).to_be_attached()
    report.get_by_text("Condition number κ", exact=True).click()
    expect(report.get_by_role("heading", name="κ at epoch 2")).to_be_visible()

    page.get_by_text("figures", exact=True).click()
    page.get_by_text("kaplan_meier.png", exact=True).click()
    page.wait_for_function(
        "[...document.images].some(image => image.src.startsWith('blob:') && image.naturalWidth)"
    )
    page.get_by_text("tables", exact=True).click()
    for file in results.path.glob("tables/*"):
        expect(page.get_by_text(file.name, exact=True)).to_be_attached()
    page.get_by_text("runs.csv", exact=True).click()
    expect(page.get_by_text(results.runs["run_id"][0]).first).to_be_visible()


def test_long_text_in_a_reports_table_wraps_and_numbers_do_not(browser, tmp_path):
    space = {name: Range(1.25e-4, 1.25e-2, log=True) for name in ("lr", "weight_decay", "strength")}
    folder = searches.search(tmp_path, arms=("l2",), space=space, trials=2)
    current_report(folder, rebuild=True)
    with browser.new_context(viewport={"width": 800, "height": 600}) as context:
        page = context.new_page()
        page.goto((folder.path / "report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        frame = page.locator(".scroll").filter(has_text="epochs trained").first
        assert frame.evaluate("frame => frame.scrollWidth - frame.clientWidth") == 0
        expect(frame.get_by_role("cell").nth(1)).to_have_css("white-space", "nowrap")
