"""The real reranker and reader, which are downloaded."""

import pytest

import etude
from etude.envs.email import small_models

pytestmark = pytest.mark.slow


def test_the_reranker_prefers_the_text_that_answers():
    texts = ("The van is blue, and it was washed on Monday by the new driver.", "The lease runs until June 30.")
    other, answering = small_models.relevance("cross-encoder/ms-marco-MiniLM-L6-v2", "When does the lease end?", texts)
    assert answering > other + 5


def test_the_reader_gives_each_question_its_own_answer():
    texts = ["Karl has the keys, and the lease runs until June 30.", "Mona drives."]
    name = "distilbert/distilbert-base-cased-distilled-squad"
    readings = small_models.read(name, ["When does the lease end?", "Who drives?"], texts)
    assert [reading.text for reading in readings] == ["June 30", "Mona"]


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(etude.EtudeError, match="cannot be loaded"):
        small_models.relevance(str(tmp_path), "Why?", ("Because.",))
