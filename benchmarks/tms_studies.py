"""A thinned copy of a study, for tms.py. It is a manifest that points to the study's own files."""

import csv


def read_rows(study):
    with study.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [row | {key: study.parent.resolve() / row[key] for key in ("image", "mask")} for row in rows]


def write_rows(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return folder / "manifest.csv"


def thinned_study(study, folder, split, step):
    """With only every `step`-th case of one split."""
    rows = read_rows(study)
    kept = set(list(dict.fromkeys(row["case"] for row in rows if row["split"] == split))[::step])
    return write_rows(folder, [row for row in rows if row["split"] != split or row["case"] in kept])
