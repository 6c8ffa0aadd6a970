import json

import pytest

from skillkit.config import get_user_config_path
from skillkit.errors import InputError, NotFoundError
from skillkit.tokens.counters import counter_for
from skillkit.tokens.models import find_model
from tests.support import write_files

pytest.importorskip("tokenizers", reason="the huggingface extra is not installed")

HUB_MODEL_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "Hello, how are you?"}]
# One token a word. It asks for truncation, which a count must ignore.
WORD_TOKENIZER = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1}, "unk_token": "?"},
}


def create_local_counter(template=None, files=None):
    config = {"chat_template": template, "bos_token": {"content": "BOS"}}
    write_files(
        "words",
        {
            "tokenizer.json": json.dumps(WORD_TOKENIZER),
            "tokenizer_config.json": json.dumps(config),
            "config.json": '{"text_config": {"max_position_embeddings": 512}}',
            **(files or {}),
        },
    )
    return counter_for("./words")


@pytest.fixture(scope="module")
def hub_model():
    try:
        model = find_model(HUB_MODEL_NAME)
    except NotFoundError as error:
        pytest.skip(error.message)
    return model


def test_hub_model_counts_with_chat_template(hub_model):
    counter = counter_for(hub_model)
    assert (hub_model.window, counter.exact, counter.count("hello world")) == (8_192, True, 2)
    assert counter.count_chat(MESSAGES) == 36
    assert counter.count_chat([{"role": "system", "content": "You are a bot."}, *MESSAGES]) == 25
    assert counter.count("a\ud800b") == counter.count("a\ufffdb")


def test_model_directory_provides_tokenizer_and_window():
    counter = create_local_counter()
    assert counter.count_many(["a b c d e"]) == [5]
    assert counter.split_tokens("a b") == ["a", "?"]
    assert counter.count_chat(MESSAGES) is None
    assert find_model("words").window == 512


def test_template_receives_tools_special_tokens_and_filters():
    template = (
        "{{ bos_token }} {{ tools | tojson }} {% for m in messages %}"
        "{% generation %}{{ m.content }}{% endgeneration %}{% break %}{% endfor %}"
    )
    counter = create_local_counter("unused", {"chat_template.jinja": template})
    assert counter.count_chat(MESSAGES * 2, [{"name": "x"}]) == 1 + 2 + 4


def test_default_template_is_selected_from_list():
    templates = [{"name": "rag", "template": "a"}, {"name": "default", "template": "a a a"}]
    assert create_local_counter(templates).count_chat(MESSAGES) == 3


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% if %}", "is not valid"),
    ],
)
def test_failing_template_raises_input_error(template, message):
    with pytest.raises(InputError, match=message):
        create_local_counter(template).count_chat(MESSAGES)


def test_invalid_model_directory_error_names_cause(project):
    with pytest.raises(NotFoundError, match="there is no directory"):
        find_model("./absent")
    with pytest.raises(NotFoundError, match=r"has no tokenizer\.json"):
        find_model(str(project))
    with pytest.raises(InputError, match="is not a tokenizer"):
        create_local_counter(files={"tokenizer.json": "{}"}).count("a")


def test_user_config_sets_model_tokenizer(project):
    create_local_counter()
    row = f'[models."qwen:8b"]\ntokenizer = "{project}/words"\nwindow = 4096\n'
    write_files(".", {get_user_config_path(): row})
    assert counter_for("qwen:8b").count("one two three") == 3


def test_hub_false_does_not_open_directory():
    create_local_counter()
    with pytest.raises(NotFoundError, match="unknown model"):
        find_model("./words", hub=False)
