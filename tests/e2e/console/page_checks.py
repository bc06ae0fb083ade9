"""Checks that any screen must pass, whatever it shows."""

# Each text whose contrast with the colours behind it is below WCAG's 4.5. A canvas resolves and blends them.
_FAINT_TEXTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (canvas.fillStyle of colours) canvas.fillRect(0, 0, 1, 1);
    const linear = (v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = Array.from(canvas.getImageData(0, 0, 1, 1).data, (v) => linear(v / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (element) =>
    element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : [];
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  return [...document.querySelectorAll("#app *")]
    .filter((element) => hasText(element) && element.checkVisibility())
    .filter((element) => {
      const ratio = luminance(behind(element)) / luminance([getComputedStyle(element).color]);
      return Math.max(ratio, 1 / ratio) < 4.5;
    })
    .map((element) => element.textContent);
}"""
_NAMELESS_CONTROLS = """() => [...document.querySelectorAll("a, button, input, select")]
  .filter((each) => !(each.ariaLabel || each.labels?.length || each.textContent.trim()))
  .map((each) => each.outerHTML)"""


async def check_legible(page):
    """It has contrast in light and dark, names for its controls, and no sideways scrolling on a phone."""
    for scheme in "dark", "light":
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate(_FAINT_TEXTS) == []
    assert await page.evaluate(_NAMELESS_CONTROLS) == []
    for width in 390, 1280:
        await page.set_viewport_size({"width": width, "height": 800})
        assert await page.evaluate("document.documentElement.scrollWidth") <= width
    text = await page.locator("#app").inner_text()
    assert [word for word in ("undefined", "NaN", "null", "[object", "false") if word in text] == []
