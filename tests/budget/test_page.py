import html
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from skillkit.budget.levels import SkillTokenCounts
from skillkit.budget.render import render_budget_html
from skillkit.library import Library
from tests.support import run_cli, write_skill

MARKUP = "</script><b id=injected>{{ 7 * 7 }}"
# Operates the table, and records its state after each step.
INTERACTION_SCRIPT = """<script>
const states = [];
const recordState = () => states.push([
  document.querySelector("td")?.textContent ?? null,
  document.querySelectorAll("tbody tr").length,
  document.querySelector("output").textContent,
]);
const clickButton = text => {
  [...document.querySelectorAll("button")].find(button => button.textContent === text).click();
  recordState();
};
const setFilter = text => {
  document.querySelector("input").value = text;
  document.querySelector("input").dispatchEvent(new Event("input"));
  recordState();
};
recordState(); clickButton("Next"); clickButton("Body"); clickButton("Skill");
setFilter("SKILL-999"); setFilter("nothing");
const visibleBars = [...document.querySelectorAll(".track i")].filter(bar => bar.offsetWidth > 20);
document.title = JSON.stringify({
  states, bars: visibleBars.length, injected: "injected" in window,
});
</script>"""


def test_html_page_has_no_external_reference():
    write_skill("skills/pdf")
    assert run_cli("budget", "--html", "out/page.html").exit_code == 0
    page = Path("out/page.html").read_text(encoding="utf-8")
    assert page.lstrip().startswith("<!doctype html>")
    assert '"pdf"' in page
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import", page)


def test_ten_thousand_skills_page_sort_and_filter_in_chromium(project):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    write_skill("skills/pdf")
    skills = [SkillTokenCounts(f"skill-{n}", 50, n, 0, 0, 0) for n in range(9_999, 0, -1)]
    budget = replace(
        Library("skills").budget(), skills=(SkillTokenCounts(MARKUP, 1, 10**5, 1, 1, 0), *skills)
    )
    page = project / "page.html"
    page.write_text(render_budget_html(budget) + INTERACTION_SCRIPT, encoding="utf-8")
    # Chromium refuses to start as root, as in most CI containers, with its sandbox on.
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = [chromium, *options, f"--user-data-dir={project}/profile", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    result = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert result["states"] == [
        [MARKUP, 100, "1 to 100 of 10,000"],
        ["skill-9900", 100, "101 to 200 of 10,000"],
        ["skill-1", 100, "1 to 100 of 10,000"],
        [MARKUP, 100, "1 to 100 of 10,000"],
        ["skill-999", 11, "1 to 11 of 11"],
        [None, 0, "No skills"],
    ]
    assert result["bars"] >= 10
    assert not result["injected"]
