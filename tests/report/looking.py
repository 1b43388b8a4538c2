"""What the browser tests ask of a page."""

# Elements that reach past the window, or hide some of their text.
CLIPPED = """() => Array.from(document.querySelectorAll("main *"))
  .filter((each) => each.checkVisibility() && !each.closest(".track, .label, option"))
  .filter((each) => {
    const box = each.getBoundingClientRect(), style = getComputedStyle(each);
    const hides = style.overflowX !== "visible" && !each.matches("svg, input, select");
    return box.right > innerWidth + 1 || box.left < -1 || (hides && each.scrollWidth > each.clientWidth + 1);
  })
  .map((each) => each.outerHTML.slice(0, 100))"""


def causes(page):
    return page.locator(".finding:visible .cause strong")


def open_all(page):
    for summary in page.locator("details:not([open]) > summary").element_handles():
        summary.click()


def clipped(page, width=390):
    page.set_viewport_size({"width": width, "height": 844})
    return page.evaluate(CLIPPED)


def sort_by(page, rows, column):
    page.locator(f"#{rows}").get_by_role("button", name=column).click()
