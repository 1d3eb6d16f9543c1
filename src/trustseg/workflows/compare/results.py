"""From the stored runs of a comparison to the figures of its rows."""

from trustseg.metrics.paired import Standing, standing
from trustseg.workflows.compare.folder import Folder


def collect(folder: Folder, split: str) -> list[Standing]:
    """Every row that has a finished or failed seed, asked for now or earlier. A seed's folds are pooled."""
    standings = []
    for label in folder.labels:
        finished, failures, trained, members = {}, {}, [], 1
        for seed in folder.seeds:
            stored = [folder.run(label, seed, fold, split).read() for fold in range(folder.folds or 1)]
            runs = [scores for scores in stored if scores]
            members = runs[0].members if runs else members
            if failed := [scores.failure for scores in runs if scores.failure]:
                failures[seed] = failed[0]
            elif len(runs) == len(stored):
                finished[seed] = [record for scores in runs for record in scores.records]
                trained += [(scores.steps / members, scores.minutes / members) for scores in runs]
        if finished or failures:
            standings.append(standing(label, finished, failures, trained, members))
    return standings
