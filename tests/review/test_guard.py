"""The server answers its own page, and nothing else."""

import pytest
from review_samples import ADDRESS, TOKEN

from trustseg.review import guard

NOTE = {"case": "a", "note": "seen"}


def test_only_its_own_page_is_answered(predicted):
    page = predicted.page()
    client = page.client
    assert client.get(ADDRESS[:-1]).url == ADDRESS
    assert client.get("", headers={"Sec-Fetch-Site": "cross-site"}).headers["X-Frame-Options"] == "DENY"  # a link
    for root in ("/", f"/{TOKEN[:-1]}/", f"/{TOKEN}x/", "/é/"):
        for path in ("", "api/state"):
            assert client.get(f"http://127.0.0.1:8000{root}{path}").status_code == 403
    for headers in (
        {"Host": "rebound.example:8000"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "http://127.0.0.1:8001"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.get("api/state", headers=headers).status_code == 403
        assert client.post("api/decision", json=NOTE, headers=headers).status_code == 403
    assert client.post("api/decision", data=NOTE).status_code == 415
    assert page.state("a")["note"] == ""
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-origin"}
    assert client.post("api/decision", json=NOTE, headers=tunnel).json()["note"] == "seen"


def test_a_request_has_a_limit_on_its_size(predicted, monkeypatch):
    monkeypatch.setattr(guard, "MAX_BODY", 100)
    page = predicted.page()
    page.post("decision", 413, case="a", note="x" * 100)
    unmeasured = page.client.post("api/decision", content=iter([b"{}"]), headers={"Content-Type": "application/json"})
    assert unmeasured.status_code == 411


def test_nothing_outside_the_folder_is_read_or_written(predicted, tmp_path):
    out, page = predicted.out, predicted.page()
    pictures = min((out / "report").glob("*.js"))
    assert page.client.get(f"report/{pictures.name}").content == pictures.read_bytes()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for path in (pictures, out / "a" / "probability.tif"):
        path.symlink_to(path.rename(elsewhere / path.name))
    for path in (f"report/{pictures.name}", "report/..%2Freview.csv", ".trustseg-review/decisions.jsonl", "a/mask.png"):
        assert page.client.get(path).status_code == 404
    assert page.client.get("api/case", params={"case": "../out/a"}).status_code == 404
    assert "leads out of" in page.client.get("api/plane?case=a&layer=probability").json()["error"]

    (out / "corrections").mkdir()
    (out / "corrections" / "ann").symlink_to(elsewhere)
    page.paint("b", 0, 3)
    page.wait()
    assert len(list(elsewhere.iterdir())) == 2 and "leads out of" in page.state()["problems"][0]
    (out / "corrections" / "ann").unlink()
    assert predicted.page().state("b")["saved"]


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        ({"op": "runs", "runs": [0, 1, 2]}, 422),
        ({"op": "runs", "runs": [1279, 2, 1]}, 422),
        ({"op": "runs", "runs": [0, 1]}, 422),
        ({"op": "runs", "runs": [-1, 1, 1]}, 400),
        ({"op": "remove", "at": [1, 0, 0]}, 422),
        ({"op": "reset", "axis": 1, "index": 32}, 422),
        ({"op": "reset", "structure": 1}, 404),
        ({"op": "undo", "target": "none"}, 422),
        ({"op": "reset", "digest": "another"}, 409),
        ({"op": "smudge"}, 400),
    ],
)
def test_a_bad_edit_is_explained_and_changes_nothing(project, edit, status):
    project.add("a").predict()
    page = project.page()
    assert page.post("edit", status, case="a", id="1", **edit)["error"]
    assert page.state("a")["revision"] == 0
