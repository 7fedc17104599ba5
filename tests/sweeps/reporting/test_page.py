"""The report's page in Chromium and in Firefox. The tests use only what `firefox.Tab` has."""

import json
from contextlib import contextmanager

import pytest

import groksweep
from groksweep import Arm, Epochs
from groksweep.sweeps.reporting.writing import current_report
from tests import browsing, firefox
from tests.charted import WIDE
from tests.firefox import wait_for
from tests.sweeping import swept
from tests.tiny import tiny_study, train

pytestmark = pytest.mark.slow

HOSTILE = '</script><img src=x onerror="hit=1"> <b>%{y}</b> $x$ &amp;'
STUDY = tiny_study(
    Arm("baseline", grok_accuracy=0.15), Arm(HOSTILE, lr=0.05), seeds=range(3), horizon=Epochs(12)
)
BASELINE = "#arms button:first-child"
IS_DRAWN = "document.readyState == 'complete' && document.querySelector('#curves .bk-Figure')"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = train(tmp_path_factory.mktemp("results"), STUDY)
    current_report(folder, rebuild=True)
    return groksweep.load(STUDY, dir=folder.results)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = swept(tmp_path_factory.mktemp("wide"), WIDE).folder
    current_report(folder, rebuild=True)
    return folder


browser = browsing.browser


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    if request.param == "firefox":
        with firefox.launched(tmp_path_factory.mktemp("firefox")) as tab:
            yield tab
        return
    if not browsing.CHROMIUM:
        pytest.skip("needs Chromium")
    with request.getfixturevalue("browser").new_context() as context:
        context.set_default_timeout(browsing.PATIENCE_MS)
        tab = context.new_page()
        tab.requested, tab.errors = requested, errors = [], []
        context.on("request", lambda request: requested.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield tab


@contextmanager
def opened(tab, folder):
    """On a phone's width. It must ask for nothing, and raise no error."""
    tab.goto("about:blank")
    tab.requested.clear()
    tab.errors.clear()
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto(address := (folder.path / "report.html").as_uri())
    wait_for(tab, IS_DRAWN)
    yield tab
    assert tab.evaluate("typeof hit") == "undefined"
    assert {url for url in tab.requested if not url.startswith("data:")} <= {address}
    assert tab.errors == []


@pytest.fixture
def page(tab, results):
    with opened(tab, results):
        yield tab


def plotted(page, what):
    return page.evaluate(f"Array.from(sources.at(-1).source.data.{what})")


def each(page, selector, what="textContent"):
    return page.evaluate(
        f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.{what})"
    )


def boxes(page, selector):
    return each(page, selector, "getBoundingClientRect().toJSON()")


def test_a_run_is_found_in_the_table_and_named_on_its_curve(page, results):
    page.click("#every-run summary")
    for _ in range(2):
        page.click("#runs th:nth-child(2) button")
    assert each(page, "#runs td:nth-child(2)") == list("221100")
    page.select_option("#view", label="loss")
    page.click("#runs tbody tr:nth-child(2)")
    assert each(page, "#chosen") == [f"Bold: {HOSTILE}, seed 2."]
    own = results.histories().query("arm == @HOSTILE and seed == 2")
    assert plotted(page, "ys.at(-1)") == pytest.approx(list(own["val_loss"]), rel=1e-6)

    page.click(BASELINE)
    place = page.evaluate("""figureView.then(({ frame, canvas_view }) => {
        const { xs, ys } = sources.at(-1).source.data;
        const { left, top } = canvas_view.el.getBoundingClientRect();
        const [x, y] = [xs.at(-1)[11], ys.at(-1)[11]];
        window.tips = root => [...root.querySelectorAll("*")].flatMap(one => [
            ...one.matches(".bk-tooltip-content") ? [one.textContent] : [],
            ...one.shadowRoot ? tips(one.shadowRoot) : []]);
        return [left + frame.x_scale.compute(x), top + frame.y_scale.compute(y)];
    })""")
    page.mouse.move(*place, steps=3)
    wait_for(page, "tips(document).some(tip => tip.includes('seed'))")
    assert f"{HOSTILE}, seed 2" in "".join(page.evaluate("tips(document)"))


def test_axes_turn_logarithmic_and_an_arm_can_be_hidden(page):
    page.click("#log-x")
    page.click("#log-y")
    assert page.evaluate("[figure.x_scale.type, figure.y_scale.type]") == ["LogScale"] * 2
    assert len(each(page, "#curves > *")) == 1
    assert len(plotted(page, "name")) == 6
    page.click(BASELINE)
    assert plotted(page, "name") == [f"{HOSTILE}, seed {seed}" for seed in range(3)]


def test_nothing_is_wider_than_a_phone(page):
    each(page, "details", "open = true")
    wait_for(page, "document.querySelectorAll('#runs tbody tr').length == 6")
    assert 370 < page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_verdicts_are_in_view_on_a_phone(page):
    assert boxes(page, ".glance li")[0]["bottom"] < 800
    assert boxes(page, "body > .scroll table")[0]["width"] > 390
    last = "body > .scroll tr > :last-child"
    assert each(page, last) == ["verdict", "control", "not enough evidence"]
    names = boxes(page, "body > .scroll tr > :first-child")
    for name, verdict in zip(names, boxes(page, last), strict=True):
        assert 0 < name["left"] < name["right"] <= verdict["left"] < verdict["right"] < 390


def test_after_back_the_controls_agree_with_the_chart(page):
    page.select_option("#view", label="loss")
    page.select_option("#only", label="baseline")
    page.click("#log-x")
    page.evaluate("addEventListener('unload', () => {})")  # so that it is loaded anew, not kept
    page.goto("about:blank")
    page.go_back()
    wait_for(page, IS_DRAWN)
    measure, arms = each(page, ".controls option:checked")
    assert page.evaluate("figure.yaxes[0].axis_label.text") == measure
    assert len(plotted(page, "run")) == {"all": 6, "baseline": 3}[arms]
    scales = page.evaluate("[figure.x_scale.type, figure.y_scale.type]")
    assert [scale == "LogScale" for scale in scales] == each(page, ".controls input", "checked")


def test_a_row_is_chosen_by_keyboard_and_brings_its_hidden_arm_back(page):
    page.click(BASELINE)
    each(page, "#every-run summary", "focus()")
    page.keyboard.press("Enter")
    wait_for(page, "document.querySelector('#runs th')")
    each(page, "#runs th:last-child button", "focus()")
    page.keyboard.press("Enter")
    assert each(page, "#runs th:last-child", "ariaSort") == ["ascending"]
    place = each(page, "#runs td:first-child").index("baseline")
    for key in ["Tab"] * (place + 1) + ["Enter"]:
        page.keyboard.press(key)
    name = f"baseline, seed {each(page, '#runs td:nth-child(2)')[place]}"
    assert each(page, "#chosen") == [f"Bold: {name}."]
    assert 0 < boxes(page, "#curves")[0]["top"] < 400
    assert each(page, BASELINE, "ariaPressed") == ["true"]
    assert (plotted(page, "name")[-1], plotted(page, "alpha")[-1]) == (name, 1)

    page.click(BASELINE)
    assert each(page, "#chosen") == [""]
    assert min(plotted(page, "alpha")) > 0.5


def test_one_of_25_arms_is_shown_at_once_and_the_legend_has_them_all(tab, wide):
    def drawn():
        return sorted({name.partition(",")[0] for name in plotted(tab, "name")})

    names = [arm.name for arm in WIDE.arms]
    with opened(tab, wide):
        assert each(tab, "#arms button") == names
        assert boxes(tab, "#arms button")[-1]["bottom"] <= boxes(tab, "#arms")[0]["bottom"]
        tab.select_option("#only", label=names[7])
        assert drawn() == [names[7]]
        tab.click("#arms button:last-child", click_count=2)
        assert drawn() == each(tab, "#only option:checked") == [names[24]]
        tab.click("#arms button:first-child")
        assert drawn() == each(tab, "#arms [aria-pressed=true]") == [names[0], names[24]]
        tab.select_option("#only", label="all")
        assert drawn() == names
