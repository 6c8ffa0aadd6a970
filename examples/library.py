"""The three levels through the library, with no server: python examples/library.py"""

import tempfile
from pathlib import Path

from skillkit import Library

SKILLS_DIRECTORY = Path(__file__).resolve().parent.parent / "skills"

with tempfile.TemporaryDirectory() as workspace:
    rows = "".join(f"{n},{['north', 'south'][n % 2]},{n * 7 % 100}\n" for n in range(5_000))
    Path(workspace, "sales.csv").write_text(f"order,region,amount\n{rows}", encoding="utf-8")
    library = Library([SKILLS_DIRECTORY], workspace=workspace)

    print(library.catalog(budget=2_000))  # Level 1, for the system prompt.
    print(library.match("what columns are in sales.csv?", budget=6_000))  # Level 2, when needed.
    print(library.run("profile-csv", "scripts/profile_csv.py", ["sales.csv"]).to_text())  # Level 3.

    for skill in library.budget(model="gpt-5.6-sol").skills:
        print(f"{skill.id}: {skill.level1} + {skill.level2} + {skill.level3} tokens")
