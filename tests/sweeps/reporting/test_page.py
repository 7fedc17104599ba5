"""The report's page in a real browser."""

import pytest

import groksweep
from groksweep import Arm, Epochs
from groksweep.sweeps.reporting.writing import current_report
from tests import browsing
from tests.browsing import MARKS, expect
from tests.tiny import tiny_study, train

pytestmark = MARKS

HOSTILE = '</script><img src=x onerror="hit=1"> <b>%{y}</b> $x$ &amp;'
STUDY = tiny_study(
    Arm("baseline", grok_accuracy=0.15), Arm(HOSTILE, lr=0.05), seeds=range(3), horizon=Epochs(12)
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = train(tmp_path_factory.mktemp("results"), STUDY)
    current_report(folder, rebuild=True)
    return groksweep.load(STUDY, dir=folder.results)


browser = browsing.browser


@pytest.fixture
def page(browser, results):
    """On a phone's width. It must ask for nothing, and raise no error."""
    with browser.new_context(viewport={"width": 390, "height": 800}) as context:
        page, requested, errors = context.new_page(), [], []
        context.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(address := (results.path / "report.html").as_uri())
        expect(page.locator("#curves canvas").first).to_be_attached()
        yield page
        assert page.evaluate("typeof hit") == "undefined"
    assert ([url for url in requested if not url.startswith("data:")], errors) == ([address], [])


def plotted(page, what):
    return page.evaluate(f"Array.from(sources.at(-1).source.data.{what})")


def test_a_run_is_found_in_the_table_and_named_on_its_curve(page, results):
    page.get_by_text("Table of all runs").click()
    for _ in range(2):
        page.get_by_role("button", name="seed", exact=True).click()
    rows = page.locator("#runs tbody tr")
    assert rows.locator("td:nth-child(2)").all_inner_texts() == list("221100")
    page.locator("#view").select_option(label="loss")
    rows.nth(1).click()
    expect(page.locator("#chosen")).to_have_text(f"Bold: {HOSTILE}, seed 2.")
    own = results.histories().query("arm == @HOSTILE and seed == 2")
    assert plotted(page, "ys.at(-1)") == pytest.approx(list(own["val_loss"]), rel=1e-6)

    page.get_by_role("button", name="baseline").click()
    place = page.evaluate("""async () => {
        const [{ frame, canvas_view }, { xs, ys }] = [await figureView, sources.at(-1).source.data];
        const { left, top } = canvas_view.el.getBoundingClientRect();
        const [x, y] = [xs.at(-1)[11], ys.at(-1)[11]];
        return [left + frame.x_scale.compute(x), top + frame.y_scale.compute(y)];
    }""")
    page.mouse.move(*place, steps=3)
    expect(page.locator(".bk-tooltip-content").last).to_contain_text(f"{HOSTILE}, seed 2")


def test_axes_turn_logarithmic_and_an_arm_can_be_hidden(page):
    page.get_by_label("log x").check()
    page.get_by_label("log y").check()
    assert page.evaluate("[figure.x_scale.type, figure.y_scale.type]") == ["LogScale"] * 2
    expect(page.locator("#curves > *")).to_have_count(1)
    assert len(plotted(page, "name")) == 6
    page.get_by_role("button", name="baseline").click()
    assert plotted(page, "name") == [f"{HOSTILE}, seed {seed}" for seed in range(3)]


def test_nothing_is_wider_than_a_phone(page):
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    expect(page.locator("#runs tbody tr")).to_have_count(6)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
