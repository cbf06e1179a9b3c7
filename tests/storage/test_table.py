import pytest

import etude
from tests.storage.test_tasks import read

BODY = "How many users are there?,12\nHow many orders are open?,30\n"


@pytest.mark.parametrize("padding", ["", "  "])
@pytest.mark.parametrize("answer", ["    return x", '  say ""hi"" ,\n  done\n', " ", "\tx "])
def test_a_quoted_cell_keeps_its_spaces_and_padding_outside_quotes_goes(tmp_path, answer, padding):
    [task] = read(tmp_path, "t.csv", f'question,answer\n Why? ,{padding}"{answer}"{padding}\n')
    assert task == {"question": "Why?", "answer": answer.replace('""', '"')}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"question,answer\nWho is oldest?\n{BODY}", "line 2: .* only 1 of the 2 columns"),
        (f"question,answer\n{BODY}Who is old", "line 4: .* only 1 of the 2 columns"),
        *(
            (f"question,answer\n{BODY}{footer}\n", "line 4: .* totals")
            for footer in ("Total,42", "TOTAL:,", "Grand Total,$1.5", ",42", "Average,21", "Yhteensä,42")
        ),
        (f"question,answer\n{BODY}Subtotal,42\n{BODY}", "line 4: .* totals"),
        ("id,question,answer\n1,Who?,4\n2,Total,4\n", "line 3: .* totals"),
        (f"question,answer\n{BODY}Source: the shop,\n", "line 4: .* a note"),
        *(
            (f"question,answer\n{units}\n{BODY}", "line 2: .* units")
            for units in ("(text),(count)", "string,int", ",pieces", "text,USD", "---,---")
        ),
        *(
            (text, "no header row")
            for text in (
                BODY,
                "Name the capital of France,Paris\nWhat is 2+2?,4\n",
                "France,Paris\nSpain,Madrid\n",
                "cat,gato\ndog,perro\n",
                "Great,positive\nToo slow to use,positive\n",
                "List all users,SELECT name FROM users\nCount orders,SELECT COUNT(*) FROM orders\n",
                "List all the users\nCount all the orders\n",
            )
        ),
        ("What is 2+2?,4\nOslo,Norway\nwhy not,no\n", "line 1: .* looks like a task"),
        ("How old is Bo?,41\nquestion,answer\nWho is oldest?,Bo\n", "line 1: .* stands above"),
    ],
)
def test_a_row_that_may_not_be_a_task_is_named(tmp_path, text, message):
    with pytest.raises(etude.EtudeError, match=message):
        read(tmp_path, "t.csv", text)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("question,answer\nWho?,\nWhy?,So\n", [["Who?", ""], ["Why?", "So"]]),
        (
            "question,answer\nTotal sales in May,7\nTotal,all of it\n",
            [["Total sales in May", "7"], ["Total", "all of it"]],
        ),
        ("question,answer\n0+1,1\n1+1,2\n1+2,3\n", [["0+1", "1"], ["1+1", "2"], ["1+2", "3"]]),
        ("word,length\ntext,4\nsum,3\naverage,7\n", [["text", "4"], ["sum", "3"], ["average", "7"]]),
        ("input,output\n(a),[a]\n(b),[b]\n", [["(a)", "[a]"], ["(b)", "[b]"]]),
        ("Country,Capital\nFrance,Paris\n", [["France", "Paris"]]),
        ("Frage,Antwort\nWie alt ist Bo?,41\n", [["Wie alt ist Bo?", "41"]]),
        ("ENGLISH,SPANISH\ncat,gato\n", [["cat", "gato"]]),
        ("Question,Expected SQL query\nWho is there?,SELECT 1\n", [["Who is there?", "SELECT 1"]]),
    ],
)
def test_tasks_and_headers_that_only_resemble_such_rows_are_read(tmp_path, text, rows):
    assert [list(task.values()) for task in read(tmp_path, "t.csv", text)] == rows
