"""The `semantic` extra, with a real Model2Vec directory whose vectors are written here."""

import json
import sys

import pytest

from skillkit import Library
from skillkit.config import get_user_config_path
from skillkit.connect.suggest import find_suggestions
from tests.search.support import list_ids, write_office_skills
from tests.support import write_files, write_skill

np = pytest.importorskip("numpy")
embeddings = pytest.importorskip("skillkit.search.embeddings")

# Words of one topic share a vector. No word of the prompt is in any skill.
TOPICS = [("employer", "vacancy", "job", "resume"), ("pdf", "documents"), ("helm", "kubernetes")]
PROMPT = "an employer has a vacancy"


@pytest.fixture
def model_directory(project):
    words = ["[UNK]", *(word for topic in TOPICS for word in topic)]
    vectors = np.array([[word in topic for topic in TOPICS] for word in words], "<f4")
    tensor = {"dtype": "F32", "shape": vectors.shape, "data_offsets": [0, vectors.nbytes]}
    header = json.dumps({"embeddings": tensor}).encode()
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = {
        "version": "1.0",
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    directory = project.parent / "model"
    write_files(directory, {"config.json": "{}", "tokenizer.json": json.dumps(tokenizer)})
    data = len(header).to_bytes(8, "little") + header + vectors.tobytes()
    (directory / "model.safetensors").write_bytes(data)
    write_office_skills(project / "skills")
    return directory


@pytest.fixture
def downloads(model_directory, monkeypatch):
    """The names of the models that were requested from the hub."""
    names = []

    def download_snapshot(name, **options):
        names.append(name)
        if name != "owner/model":
            raise OSError("404 Client Error")
        return str(model_directory)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    return names


def configure_model(model, path=None):
    path = path or get_user_config_path()
    write_files(path.parent, {path.name: f"search.embedding_model = {json.dumps(str(model))}"})


def test_model_finds_skill_without_shared_words(model_directory):
    library = Library()
    assert library.search(PROMPT) == []
    configure_model(model_directory)
    library.refresh()
    assert list_ids(library.search(PROMPT)) == ["resume-writer"]
    assert list_ids(library.suggest_skills(PROMPT)) == ["resume-writer"]
    assert library.suggest_skills("yes go ahead \ud800") == library.search("") == []


def test_vectors_are_cached_by_content(model_directory, project, monkeypatch):
    configure_model(model_directory)
    expected_scores = [match.score for match in Library().search(PROMPT)]
    read_ids, read_text = [], embeddings.read_skill_text
    monkeypatch.setattr(
        embeddings, "read_skill_text", lambda skill: read_ids.append(skill.id) or read_text(skill)
    )
    (project / "skills").rename(project / "moved")
    write_skill("moved/git-history", "Edited.")
    assert [match.score for match in Library(["moved"]).search(PROMPT)] == expected_scores
    assert read_ids == ["git-history"]


def test_project_settings_cannot_select_model(project, downloads):
    configure_model("owner/model", project / "skillkit.toml")
    library = Library()
    assert (library.search(PROMPT), downloads) == ([], [])
    assert "user's" in library.problems[0].help


def test_hook_uses_model_only_after_search_downloaded_it(project, downloads):
    configure_model("owner/model")
    assert find_suggestions("split this pdf", None, workspace=project) == ["pdf-tools"]
    assert (find_suggestions(PROMPT, None, workspace=project), downloads) == ([], [])
    for _ in range(2):
        assert list_ids(Library().search(PROMPT)) == ["resume-writer"]
    assert find_suggestions(PROMPT, None, workspace=project) == ["resume-writer"]
    assert downloads == ["owner/model"]


@pytest.mark.parametrize(
    ("model", "cause"), [("owner/missing", "404"), ("~/empty", "cannot load"), ("a/b", "extra")]
)
def test_unavailable_model_warns_once_and_words_still_match(
    downloads, model, cause, monkeypatch, caplog
):
    if cause == "extra":
        monkeypatch.setitem(sys.modules, "skillkit.search.embeddings", None)
    configure_model(model)
    library = Library()
    assert [list_ids(library.search("helm")) for _ in range(2)] == [["cluster-deploy"]] * 2
    assert [cause in message for message in caplog.messages] == [True]
