"""The learning curves, in headless Chromium."""

from urllib.parse import urlencode

import pytest

from tests.ps.monitoring.conftest import MARKUP, curves, expect
from tests.support import make_data, wait_until

pytestmark = pytest.mark.slow
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}


def ticks(page, axis):
    return page.locator(f"#loss-chart .{axis}-tick").all_text_contents()


def test_overlaid_curves_are_the_jobs_metrics(running_site, page):
    X, y = make_data(100)
    labelled = X, [MARKUP if each else "plain" for each in y]
    other = running_site.client.train(labelled, name="other", epochs=3, order="fixed")
    good = running_site.client.fetch("good")
    running_site.sign_in(page, "#job=other")
    expect(page.locator("#spec")).to_contain_text(MARKUP)
    expect(page.locator("#spec")).to_contain_text("orderfixed")
    page.get_by_label("Search jobs").fill("good")
    page.get_by_role("checkbox", name="Overlay good").click()
    expect(page.locator("#legend")).to_contain_text("good")

    def column(result, key):
        return [each[key] for each in result.metrics]

    assert [each["y"] for each in curves(page, "score-chart")] == [
        column(other, "train_accuracy"),
        column(good, "train_accuracy"),
        column(good, "test_accuracy"),
    ]
    page.get_by_label("Horizontal axis").select_option("step")
    page.get_by_label("Score", exact=True).select_option("auc")
    (auc,) = curves(page, "score-chart")
    assert (auc["x"], auc["y"]) == (column(good, "step"), column(good, "test_auc"))


def test_similar_jobs_are_told_apart(running_site, page):
    names = [f"{MARKUP} {'a long name ' * 12}{k}" for k in range(2)]
    for name, lr, order in zip(names, (0.100001, 0.100002), ("fixed", "once"), strict=True):
        running_site.submit(name, epochs=4, lr=lr, order=order)
        running_site.client.wait(name)
    running_site.sign_in(page, "#" + urlencode([("job", name) for name in names]))
    labels = [f"{names[0]} order fixed · lr 0.100001", f"{names[1]} order once · lr 0.100002"]
    expect(page.locator("#legend .job-label")).to_have_text(labels)
    page.locator("#loss-chart").hover()
    expect(page.locator("#hover .job-label")).to_have_text(labels)
    objective = running_site.client.fetch(names[0]).metrics[1]["objective"]
    expect(page.locator("#hover")).to_contain_text(f"objective{objective:#.4g}epoch 2")
    assert page.locator("main img, #hover img").count() == 0


def test_ticks_are_distinct_and_say_their_values(running_site, page):
    running_site.sign_in(page)
    label = """async ([values, logarithmic]) => {
        const { scale, tickLabel } = await import("./static/scale.js");
        const axis = scale(values, { logarithmic, margin: 0.06 });
        return axis.ticks(6).map((tick) => [tickLabel(tick), tick, axis.place(tick)]);
    }"""
    found = page.evaluate(label, [[0.2, 2], True])
    assert [text for text, _, _ in found] == ["0.2", "0.5", "1", "2"]
    spans = [(3, 3), (0.69314, 0.69315), (1, 1 + 1e-15), (0.11, 0.9), (1.1, 900), (3e-9, 4e-9)]
    spans += [(0.3, 1e30), (1e-280, 1e280), (1e200, 1e200), (2e7, 2.0001e7)]
    cases = [(span, log) for span in spans for log in (False, True)]
    for span, log in [*cases, ((0, 0), False), ((-1e30, 0.9), False)]:
        texts, values, places = zip(*page.evaluate(label, [list(span), log]), strict=True)
        assert 2 <= len(set(texts)) == len(texts) <= 9, (span, log)
        assert [float(x.replace(",", "")) for x in texts] == pytest.approx(values, 1e-11, 0)
        assert all(-1e-6 <= place <= 1 + 1e-6 for place in places)


def test_a_reload_keeps_the_axis_score_and_scale(running_site, page):
    running_site.sign_in(page, "#job=bad&axis=nonsense&score=nonsense&state=nonsense")
    page.get_by_label("Search jobs").fill("good")
    page.get_by_role("link", name="good").click()
    expect(page.locator("#summary h2")).to_have_text("good")
    page.get_by_label("Horizontal axis").select_option("step")
    page.get_by_label("Score", exact=True).select_option("auc")
    page.get_by_label("log scale").check()
    before = ticks(page, "y"), ticks(page, "x")
    page.reload()
    expect(page.get_by_label("Horizontal axis")).to_have_value("step")
    expect(page.get_by_label("Score", exact=True)).to_have_value("auc")
    expect(page.get_by_label("log scale")).to_be_checked()
    expect(page.get_by_label("Search jobs")).to_have_value("good")
    assert (ticks(page, "y"), ticks(page, "x")) == before
    assert [each["name"] for each in curves(page, "score-chart")] == ["test auc"]


def test_a_drag_zooms_and_a_double_click_goes_back(running_site, page):
    running_site.sign_in(page, "#job=good")
    chart = page.locator("#loss-chart")
    whole = wait_until(lambda: ticks(page, "x"))
    chart.drag_to(chart, source_position={"x": 400, "y": 90}, target_position={"x": 200, "y": 90})
    zoomed = [float(each) for each in ticks(page, "x")]
    assert 1 < zoomed[0] < zoomed[-1] < 5
    chart.dblclick()
    assert ticks(page, "x") == whole


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_on_a_phone_a_swipe_scrolls_and_a_tap_shows_values(running_site, page):
    running_site.sign_in(page, "#job=good")
    page.reload()  # forgets the mouse that signed in
    chart = page.locator("#loss-chart")
    whole = wait_until(lambda: ticks(page, "x"))
    chart.scroll_into_view_if_needed()
    top, box = page.evaluate("scrollY"), chart.bounding_box()
    touch = page.context.new_cdp_session(page)
    for k in range(10):
        point = {"x": box["x"] + 150 + 4 * k, "y": box["y"] + 180 - 15 * k}
        kind = "touchMove" if k else "touchStart"
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    wait_until(lambda: page.evaluate("scrollY") > top + 50)
    assert ticks(page, "x") == whole
    chart.tap()
    expect(page.locator("#hover")).to_contain_text("objective")
    expect(page.locator("#hover")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
