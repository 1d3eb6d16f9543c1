"""Take a picture of a page.

python benchmarks/screenshot.py out/report.html 1366 review.png --keys "j p"
"""

import argparse
from pathlib import Path

from browser import chromium


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("width", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--height", type=int, help="default: 768 for a wide window, 1180 for a narrow one")
    parser.add_argument("--keys", default="", help="keys to press first, separated by spaces")
    parser.add_argument("--scale", type=float, default=1, help="2 for a high-density screen")
    arguments = parser.parse_args()
    size = {"width": arguments.width, "height": arguments.height or (768 if arguments.width > 920 else 1180)}
    with chromium() as browser:
        page = browser.new_page(viewport=size, device_scale_factor=arguments.scale)
        page.on("pageerror", lambda error: print("error:", error))
        page.on("console", lambda message: print(f"{message.type}:", message.text))
        page.goto(arguments.page.resolve().as_uri())
        for key in [*arguments.keys.split(), "Shift"]:
            page.locator("[aria-busy=true]").wait_for(state="detached")
            page.keyboard.press(key)
        page.screenshot(path=arguments.output, full_page=True)


if __name__ == "__main__":
    main()
