import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import etude
from etude.storage.readers.stream import read_values
from tests.storage.test_tasks import read

WESTERN = ["Who is Zoë?", "What’s the total?", "Who wrote “Emma”?", "Price in €?", "Señor Muñoz", "Acme™", "20°C"]
ENGLISH = "".join(f"How many orders were placed on day {day}?,{day}\n" for day in range(6000))


def questions(tmp_path, text, encoding):
    return [task["question"] for task in read(tmp_path, "t.csv", f"question,answer\n{text}".encode(encoding))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("question", WESTERN)
def test_one_accent_or_curly_quote_reads_rightly(tmp_path, encoding, question):
    assert questions(tmp_path, f"{question},1\n", encoding) == [question]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_into_a_file_reads_rightly(tmp_path, encoding):
    assert questions(tmp_path, f"{ENGLISH}Who is Zoë?,1\n", encoding)[-1] == "Who is Zoë?"


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1251", "Сколько клиентов в Москве?"),
        ("cp1250", "Ilu klientów mieszka w Łodzi?"),
        ("cp1253", "Πόσοι πελάτες υπάρχουν;"),
        ("cp932", "東京の顧客は何人ですか？"),
    ],
)
def test_another_windows_code_page_is_not_garbled(tmp_path, encoding, question):
    assert questions(tmp_path, f"{question},1\n", encoding) == [question]


def test_a_terminals_colour_codes_do_not_make_a_file_binary(tmp_path):
    assert questions(tmp_path, "\x1b[1mWhy?\x1b[0m,1\n", "ascii") == ["\x1b[1mWhy?\x1b[0m"]


@given(st.binary(max_size=80))
def test_a_stream_without_a_byte_order_mark_keeps_every_byte(content):
    content = b"{" + content.replace(b"\r", b"")
    with etude.open_text(io.BufferedReader(io.BytesIO(content))) as text:
        assert text.read().encode(errors="surrogateescape") == content


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_damaged_byte_in_a_log_costs_one_line_and_garbles_no_other(tmp_path, pack):
    line = json.dumps({"text": "Zoë"}, ensure_ascii=False).encode() + b"\n"
    (tmp_path / "log").write_bytes(pack(line + b'{"text": "Zo\xc3\n' + line))
    assert [value for _, value, _ in read_values(tmp_path / "log")] == [{"text": "Zoë"}, None, {"text": "Zoë"}]
