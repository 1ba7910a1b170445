"""Drives page.html in Chromium as a person would."""

import shutil
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

chromium = shutil.which("chromium")
assert chromium, "install chromium"
address = Path("page.html").resolve().as_uri()

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1300, "height": 1000})
    requests, troubles = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.goto(address)

    # The table is ranked, shows the cause of the failure, and keeps markup as text.
    names = page.locator("tbody td:nth-child(2)")
    expect(names).to_have_text(["fast", "slow", "broken"])
    expect(page.locator("tr.best")).to_contain_text("</script><img src=x onerror=alert(1)>")
    cause = "the program raised an exception: `ValueError: <b>boom</b>`. Then the command exited with code 1"
    expect(page.locator("tr.flawed summary")).to_have_text(cause)
    expect(page.locator("#flawed li")).to_contain_text([f"broken: {cause}"])
    expect(page.locator("img, b")).to_have_count(0)

    # 1e-1 sorts as a number.
    page.locator("th button", has_text="lr").click()
    expect(names).to_have_text(["slow", "fast", "broken"])
    page.locator("th button", has_text="lr").click()
    expect(names).to_have_text(["broken", "fast", "slow"])

    expect(page.locator("figure h2")).to_have_text(["loss", "gain"])
    loss, gain = page.locator("figure").all()
    expect(loss.locator("path")).to_have_count(3)
    expect(loss.locator(".x-tick")).to_have_text(["1000", "2000", "3000", "4000", "5000"])
    expect(loss.locator(".note")).to_contain_text("thinned")

    # The losses span many powers of ten, so their chart starts with a log scale.
    expect(loss.locator(".y-tick")).to_contain_text(["0.01", "1"])
    loss.get_by_label("log scale").uncheck()
    expect(loss.locator(".y-tick")).to_have_text(["20", "40", "60"])
    gain.get_by_label("log scale").check()
    expect(gain.locator(".note")).to_contain_text("0 and below")

    # The one spike among 5,000 values has outlasted the thinning, and hovering shows it as printed.
    box = loss.locator(".plot").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.68, box["y"] + 12)
    expect(page.locator("#tooltip")).to_contain_text("loss = 77")
    expect(page.locator("#tooltip")).to_contain_text("step 3333")

    page.locator("#legend label", has_text="slow").click()
    expect(loss.locator("path")).to_have_count(2)
    page.get_by_role("button", name="None").click()
    expect(page.locator("path")).to_have_count(0)
    page.get_by_role("button", name="All").click()
    page.locator("#axis").select_option("time")
    expect(loss.locator("path")).to_have_count(3)
    expect(loss.locator(".x-title")).to_have_text("seconds since the run's first value")

    assert requests == [address], requests
    assert not troubles, troubles
