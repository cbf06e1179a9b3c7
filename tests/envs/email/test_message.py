import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etude.envs.email.mail import sources
from etude.envs.email.mail.charsets import decode_header
from etude.envs.email.mail.message import UnreadableMail, addresses, parse
from tests.envs.email.mails import found, raw, store


def encoded(text, charset, label=None):
    head = f"From: a@b.c\nContent-Type: text/plain; charset={label or charset}\nContent-Transfer-Encoding: base64\n\n"
    return head.encode() + base64.encodebytes(text.encode(charset))


@pytest.mark.parametrize(
    ("text", "charset", "label"),
    [
        ("Grüße € 5", "cp1252", "iso-8859-1"),
        ("Grüße", "utf-8", "iso-8859-1"),
        ("Grüße", "utf-8", "us-ascii"),
        ("Grüße", "latin-1", "utf-8"),
        ("Grüße", "latin-1", "x-unknown"),
        ("Grüße", "utf-7", "unicode-1-1-utf-7"),
        ("Grüße", "utf-16", None),
        ("Grüße", "mac-roman", "x-mac-roman"),
        ("Привет", "koi8-r", None),
        ("Привет", "utf-8", "koi8-r"),
        ("会議は明日①", "cp932", "Shift_JIS"),
        ("会議は明日", "iso-2022-jp", None),
        ("회의 똠", "cp949", "ks_c_5601-1987"),
        ("會議 镕", "gbk", "gb2312"),
        ("abcd", "ascii", "hex"),
        (r"a\x41", "ascii", "unicode_escape"),
    ],
)
def test_a_body_reads_in_its_charset_even_under_the_wrong_label(text, charset, label):
    assert parse(encoded(text, charset, label)).body == text


@pytest.mark.parametrize(
    ("header", "text"),
    [
        ("=?iso-8859-1?Q?Caf=E9_au?= lait", "Café au lait"),
        ("=?utf-8?q?=C3?=\n =?UTF-8?q?=A9t=C3=A9?=", "été"),
        ("Re: =?utf-8?B?w6k?= and =?koi8-r*ru?b?5ME=?=", "Re: é and Да"),
        ("=?utf-8?q?a=0D=0AFrom:_x?=", "a From: x"),
        ("=?nonsense?q?plain?=", "plain"),
    ],
)
def test_encoded_words_become_one_line(header, text):
    assert decode_header(header) == text


def test_raw_bytes_in_a_header_take_the_bodys_charset():
    mail = parse("Subject: Привет\nContent-Type: text/plain; charset=koi8-r\n\nx".encode("koi8-r"))
    assert mail.subject == "Привет"


@pytest.mark.parametrize(
    ("stamp", "date"),
    [
        ("Tue, 23 Feb 2010 22:16:14 -0800 (PST)", "2010-02-24 06:16:14"),
        ("23 Feb 10 22:16 EST", "2010-02-24 03:16:00"),
        ("May 8, 2005 1:17 PM", "2005-05-08 13:17:00"),
        ("2024-05-03T01:00:00+02:00", "2024-05-02 23:00:00"),
        ("Fri, 21 Nov 1997 09(comment):   55  :  06 -0600", "1997-11-21 15:55:06"),
        ("Mon, 30 Jun 3609 15:33:50 +0600", "2001-01-01 10:00:00"),
        ("Mon, 31 Feb 2020 10:00:00 +0000", "2001-01-01 10:00:00"),
        ("3 June 2024", "2024-06-03 00:00:00"),
        ("2024-05-03 10:00:00 UTC", "2024-05-03 10:00:00"),
        ("Friday, May 3, 2024 2:17 PM EDT", "2024-05-03 18:17:00"),
        ("Sun, 20 Jul 1969 22:56:15 -0400", "1969-07-21 02:56:15"),
        ("1865-04-09T15:00:00-05:00", "1865-04-09 20:00:00"),
        ("18 Mar 65 08:34 +0000", "1965-03-18 08:34:00"),
        ("18 Mar 2065 08:34 +0000", "2065-03-18 08:34:00"),
        ("Mon, 3 Jan 100 08:34:00 +0000", "2000-01-03 08:34:00"),
        ("Sun, 31 Dec 1600 16:00:00 -0800", "2001-01-01 10:00:00"),
        ("May 3", "2001-01-01 10:00:00"),
        ("soon", "2001-01-01 10:00:00"),
    ],
)
def test_a_date_becomes_utc_and_a_bad_one_yields_to_the_received_header(stamp, date):
    assert parse(raw(Date=stamp, Received="by x; Mon, 1 Jan 2001 11:00:00 +0100")).date == date


def test_the_separators_date_is_the_last_resort():
    assert parse(raw(Date=""), "From 1@xxx Fri May 03 10:00:00 +0200 2024").date == "2024-05-03 08:00:00"
    assert parse(raw(Date="")).date == ""


def test_html_becomes_what_a_reader_sees():
    html = "<html><head><title>t</title><style>p{}</style></head><![if x]><p>A&nbsp;&amp; <b>B</b>C<br>D</p>"
    html += "<script>x()</script><table><tr><td>1</td><td>2</td></table><!-- no -->"
    assert parse(raw(body=html, Content_Type="text/html")).body == "A & BC\nD\n1 2"


def multipart(kind, *parts):
    body = "".join(f"--b\n{part}\n" for part in parts) + "--b--"
    return raw(body=body, Content_Type=f"multipart/{kind}; boundary=b")


BILL = "The rent for the garage is due on Friday: 75 pounds"


@pytest.mark.parametrize(
    ("plain", "expected"),
    [
        (f"*{BILL}* <https://example.com/pay>", f"*{BILL}* <https://example.com/pay>"),
        (" ", BILL),
        ("\u200b", BILL),
        ("The rent for the", BILL),
        (BILL.replace("75", ""), BILL),
        ("Your reader shows no HTML.", f"Your reader shows no HTML.\n\n{BILL}"),
        (f"{BILL}, or 90 if late", f"{BILL}, or 90 if late"),
    ],
)
def test_of_alternatives_the_plain_one_is_taken_unless_another_says_more(plain, expected):
    calendar = "Content-Type: text/calendar\n\nBEGIN:VCALENDAR"
    parts = calendar, f"Content-Type: text/html\n\n<p>{BILL}</p>", f"Content-Type: text/plain\n\n{plain}"
    assert parse(multipart("alternative", *parts)).body == expected


def test_attachments_of_the_alternative_that_is_not_taken_are_kept():
    parts = (
        "Content-Type: text/html\n\n<p>See</p>",
        "Content-Type: application/pdf; name=plan.pdf\n\n%PDF",
        "Content-Disposition: attachment; filename=a.txt\n\nGate 4",
        "Content-Type: message/rfc822\n\nSubject: Old\n\nInner",
        "Content-Type: text/html\n\n<p>these</p>",
    )
    rich = "Content-Type: multipart/mixed; boundary=c\n\n" + "".join(f"--c\n{part}\n" for part in parts) + "--c--"
    assert parse(multipart("alternative", "\nSee these", rich)).body.split("\n\n") == [
        "See these",
        "[attachment: plan.pdf]",
        "[attachment: a.txt]",
        "Gate 4",
        "[attached message]\nSubject: Old",
        "Inner",
    ]


@pytest.mark.parametrize(
    ("kind", "written", "seen"),
    [
        ("html", "In&shy;voice 2,&#8203;300&lrm;", "Invoice 2,300"),
        ("html", "<p>Hi" + "&zwnj;&nbsp;&#847; " * 300 + "</p><p>&#8203;</p><p>Due</p>", "Hi\nDue"),
        ("html", '<div style="DISPLAY: none"><div>a</div>b</div>D<b hidden>x</b>ue', "Due"),
        ("html", '<img style="display:none"><p style="display:none">Open<p>Due', "Open\nDue"),
        ("html", "<body hidden>Due</body>", "Due"),
        ("plain", "Hi" + "\u200c\u00a0\n" * 300 + "Due", "Hi\nDue"),
        ("plain", "Hi" + "&zwnj;&nbsp;" * 300 + "Due", "Hi Due"),
        ("plain", "Write &zwnj; there", "Write &zwnj; there"),
        ("plain", "pass\u2060wo\u200drd\U000e0041", "password"),
        ("plain", "می\u200cروم 👩\u200d🔧", "می\u200cروم 👩\u200d🔧"),
    ],
)
def test_what_a_reader_cannot_see_is_left_out(kind, written, seen):
    assert parse(raw(body=written, Content_Type=f"text/{kind}; charset=utf-8")).body == seen


@pytest.mark.parametrize(
    ("header", "expected", "name"),
    [
        (r"Lee(a \) (nested) one) <lee(desk)@shop.test(eu)>", ["lee@shop.test"], "Lee"),
        ("Lee <(x) lee . ray @ shop(y). test>", ["lee.ray@shop.test"], "Lee"),
        ("lee(desk)@(eu)shop.test (Lee Ray)", ["lee@shop.test"], "Lee Ray"),
        ("lee@shop . test", ["lee@shop.test"], "lee@shop.test"),
        ("Lee (for boss@shop.test) <lee@shop.test>", ["lee@shop.test"], "Lee"),
        ('"Lee (Sales) Ray" <lee@shop.test>', ["lee@shop.test"], "Lee (Sales) Ray"),
        ("Lee @ Home <lee@shop.test>", ["lee@shop.test"], "Lee @ Home"),
        ("Lee :( <lee@shop.test>, Al :) <al@shop.test>", ["lee@shop.test", "al@shop.test"], "Lee :("),
    ],
)
def test_a_comment_is_no_part_of_an_address(header, expected, name):
    mail = parse(raw(sender=header, to=header))
    assert addresses(header) == addresses(mail.to) == expected
    assert expected[0] in mail.sender
    assert mail.sender_name == name


def test_search_sees_through_comments_and_invisible_characters(tmp_path):
    mail = raw("Sub\u00adscription", sender="<lee(desk)@shop.test>", Date="1 May 1968 09:00 +0000")
    data = store(tmp_path, mail, raw("Subscription"))
    assert found(data, "subscription", sender="lee@shop.test") == [1]
    assert found(data, "subs\u200bcription", sender="lee(home)@shop.test") == [1]
    assert found(data, "subscription", before="1969-01-01") == [1]


def test_attachments_are_named_and_attached_mail_is_read():
    pdf = 'Content-Type: application/pdf; name="=?utf-8?q?r=C3=A9.pdf?="\n\n%PDF'
    body = parse(multipart("mixed", "\nSee", pdf, "Content-Type: message/rfc822\n\nSubject: Old\n\nInner")).body
    assert body.split("\n\n") == ["See", "[attachment: ré.pdf]", "[attached message]\nSubject: Old", "Inner"]


def test_an_odd_header_line_hides_no_later_header():
    mail = parse(b"From  : a@b.c\nquite odd\nSubject : Kept\n\nBody")
    assert (mail.sender, mail.subject, mail.body) == ("a@b.c", "Kept", "Body")


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_message_saved_by_an_editor_reads_like_a_clean_one(tmp_path, saved, ending):
    clean = raw("Café", "One\ntwo")
    (tmp_path / "a.eml").write_bytes(clean.decode().replace("\n", ending).encode(saved))
    assert [parse(found.raw) for found in sources.messages(tmp_path, set())] == [parse(clean)]


def test_each_message_of_a_mailbox_keeps_its_own_charset(tmp_path):
    bodies = {"koi8-r": "Привет", "utf-8": "Grüße", "shift_jis": "会議は明日"}
    head = "From a@b.c Mon Apr  1 09:00:00 2024\nContent-Type: text/plain; charset={}\n\n{}\n\n"
    (tmp_path / "a.mbox").write_bytes(b"".join(head.format(*item).encode(item[0]) for item in bodies.items()))
    assert [parse(found.raw).body for found in sources.messages(tmp_path, set())] == list(bodies.values())


def test_a_body_with_no_label_is_not_garbled():
    assert parse("Subject: x\n\nВстреча завтра в десять".encode("cp1251")).body == "Встреча завтра в десять"


def test_one_damaged_byte_does_not_unseat_a_label():
    assert parse("Content-Type: text/plain; charset=utf-8\n\nGrüße ".encode() + b"\xe9!").body == "Grüße \ufffd!"


@pytest.mark.parametrize(
    ("message", "body"),
    [
        (b"Subject: x\nThe demo is on May 3.", "The demo is on May 3."),
        (b"Subject: x\nContent-Transfer-Encoding: base64 \n\nSGk=", "Hi"),
        (b"Content-Type: text/html\n\n<meta charset='koi8-r'>\xe4\xc1", "Да"),
    ],
)
def test_sloppy_mail_keeps_its_text(message, body):
    assert parse(message).body == body


def test_deep_nesting_is_refused():
    with pytest.raises(UnreadableMail, match="deeper than 32"):
        parse(b"Subject: x\n" + b"Content-Type: message/rfc822\n\n" * 2000)


def test_any_bytes_give_storable_text_or_a_reason():
    was_read = []
    headers = st.sampled_from([b"\nDate: ", b"\nFrom: =?utf-7?q?+2AA-?=", b"\n\n", b"\nTo: "])

    @given(st.lists(st.binary(max_size=12) | headers))
    def parsed(pieces):
        try:
            mail = parse(b"Subject: " + b"".join(pieces))
        except UnreadableMail:
            was_read.append(False)
            return
        was_read.append(True)
        assert b"\0" not in "".join(vars(mail).values()).encode()

    parsed()
    assert was_read.count(True) >= len(was_read) / 2
