import datetime
import decimal
import re
import zoneinfo

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import etude
from etude.storage.readers.data.files import read_tables

CLEAN = "id,name,zip,sold,price\n1,Zoë,01234,2024-01-15,1259.5\n2,Bo,90210,2024-02-03,5.25\n3,Al,00501,2023-12-01,\n"
COLUMNS = [
    ("id", "INTEGER", [1, 2, 3]),
    ("name", "TEXT", ["Zoë", "Bo", "Al"]),
    ("zip", "TEXT", ["01234", "90210", "00501"]),
    ("sold", "DATE", ["2024-01-15", "2024-02-03", "2023-12-01"]),
    ("price", "REAL", [1259.5, 5.25, None]),
]
GERMAN = (
    "id;name;zip;sold;price\n1;Zoë;01234;15.01.2024;1.259,50 €\n2;Bo;90210;3.2.2024;5,25 €\n3;Al;00501;01.12.2023;-\n"
)
AMERICAN = (
    'id,name,zip,sold,price\n1,Zoë,="01234",1/15/2024,"$1,259.50"\n2,Bo,90210,2/3/2024,$5.25\n3,Al,00501,12/1/23,N/A\n'
)


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "sales.csv").write_bytes(text.encode(encoding))
    [table], notes = read_tables(tmp_path / "sales.csv")
    return table.columns, notes


def column(tmp_path, cells, header="value", delimiter=","):
    """The type and the values of a column that has these cells, which `|` separates."""
    lines = [f'{number}{delimiter}"{cell}"' for number, cell in enumerate(cells.split("|"), 1)]
    columns, _ = read(tmp_path, "\n".join([f"id{delimiter}{header}", *lines]))
    return columns[1][1:]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", " | "), "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
        (CLEAN.replace("\n2,", "\n\n,,,,\n\ufeffid,name,zip,sold,price\n2,"), "utf-8"),
        (CLEAN.replace("price\n", "price\n---,----,---,----,-----\n"), "utf-8"),
        ("".join(f",{line}\n" for line in CLEAN.split()), "utf-8"),
        (CLEAN.replace("ë", "e\u0308"), "utf-8"),
        (GERMAN, "utf-8"),
        (f"sep=;\n{GERMAN}", "utf-8-sig"),
        (AMERICAN, "utf-8"),
        ("".join(f"{index},{line}\n" for index, line in zip(["", 0, 1, 2], CLEAN.split(), strict=True)), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding)[0] == COLUMNS


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (f"Sales, by customer\n\n{CLEAN}", "line 3 is read as the header"),
        (f"Report,Sales,Draft,,\nExported:,2024-03-01,,,\n{CLEAN}", "line 3 is read as the header"),
        (CLEAN.replace("price\n", "price\n,,,,(USD)\n"), "line 2: .* units"),
        (f"{CLEAN}Total,,,,1264.75\n", "line 5: 'Total.* left out"),
        (f"{CLEAN},Total sales,,,1264.75\n", "line 5: .* left out"),
        (CLEAN.replace("price\n", "price\n,All customers,,,1264.75\n"), "line 2: .* left out"),
        (f"{CLEAN},,,,1264.75\n", "line 5: .* left out"),
        (f"{CLEAN},Average,,,632.4\n\nSource: the till\n", "line 5: .* and so are 1 more"),
        (CLEAN.replace("\n3,", "\n,Subtotal,,,1264.75\n3,"), "line 4: .* left out"),
        (CLEAN.replace("\n2,", "\n,Zoë Total,,,1259.5\n2,"), "line 3: .* left out"),
    ],
)
def test_titles_units_totals_and_footnotes_are_left_out_with_a_note(tmp_path, text, note):
    columns, [found] = read(tmp_path, text)
    assert columns == COLUMNS
    assert re.search(note, found)


@pytest.mark.parametrize(
    "text",
    [
        "id,firm,sales\n1,Shell,40\n2,Eni,9\n3,Total,25\n4,BP,7\n",
        "film,year\nAlien,1990\nTotal Recall,1990\nHeat,1995\nBig,1988\n",
        "firm,cans\nEni,1\nTotal,1\nTotal,5\nBP,7\n",
        "item,n\nTea,1\nJam,1\nColgate Total,2\nOil,1\n",
        "film,seen\nAll About Eve,7\nHeat,2\nBig,1\nTotal Recall,5\n",
        "region,2022,2023\nNorth,1,2\nSouth,3,4\nEast,5,6\nWest,9,12\n",
        "name,age,city\nAda,,\nBo,4,Oslo\nCy,5,Rome\nDi,,\n",
        "city\nOslo\nRome\nNew York City\nSan Luis Obispo\n",
    ],
)
def test_rows_that_only_resemble_those_are_data(tmp_path, text):
    assert len(read(tmp_path, text)[0][0].values) == 4


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ("1,234|12", "INTEGER", [1234, 12]),
        ("1.234|12", "REAL", [1.234, 12]),
        ("1.234|0,5", "REAL", [1234, 0.5]),
        ("1\u202f234,5|1'000", "REAL", [1234.5, 1000]),
        ("₹12,34,567|₹5", "INTEGER", [1234567, 5]),
        ("($1,200.50)|$-3|4-|\u22125|$ -", "REAL", [-1200.5, -3, -4, -5, None]),
        ("5%|12.5 %|0", "REAL", [5, 12.5, 0]),
        ("1e-3|2.5E+2|.5", "REAL", [0.001, 250, 0.5]),
        ("1.25E7|1.234E7|2", "REAL", [12_500_000, 12_340_000, 2]),
        ("007|12", "TEXT", ["007", "12"]),
        ("1|2|3|C4", "TEXT", ["1", "2", "3", "C4"]),
        ("12E4|13E5", "TEXT", ["12E4", "13E5"]),
        ("+4930123456|+4930123457", "TEXT", ["+4930123456", "+4930123457"]),
        ("1234567890123456789012", "TEXT", ["1234567890123456789012"]),
        ("NA|None|NULL||New\u00a0York", "TEXT", ["NA", "None", None, None, "New York"]),
        ("TRUE|false|", "BOOLEAN", [True, False, None]),
        ("9:05|1:30 PM", "TIME", ["09:05", "13:30"]),
        ("0001-01-01T00:00+05:00|2024-01-01T00:00-05:00", "DATETIME", ["0001-01-01 00:00:00", "2024-01-01 05:00:00"]),
        ("1.2.10|1.3.11", "TEXT", ["1.2.10", "1.3.11"]),
        ("01/02/2024|13/02/2024", "DATE", ["2024-02-01", "2024-02-13"]),
        ("01/02/2024|02/13/2024|2024-03-04", "DATE", ["2024-01-02", "2024-02-13", "2024-03-04"]),
        ("3 Apr 2023|April 4th, 2023|05-APR-65", "DATE", ["2023-04-03", "2023-04-04", "1965-04-05"]),
        ("1/15/2024 1:05 PM|1/16/2024", "DATETIME", ["2024-01-15 13:05:00", "2024-01-16 00:00:00"]),
        ("2024-01-01T00:30+01:00|2024-07-01T00:30+02:00", "DATETIME", ["2024-01-01 00:30:00", "2024-07-01 00:30:00"]),
        ("2024-01-01T00:30+09:00|2024-01-01T00:30Z", "DATETIME", ["2023-12-31 15:30:00", "2024-01-01 00:30:00"]),
    ],
)
def test_a_column_gets_the_type_of_its_cells(tmp_path, cells, kind, values):
    assert column(tmp_path, cells) == (kind, values)


@pytest.mark.parametrize(
    ("header", "cells", "kind", "values"),
    [
        ("PostalCode", "90210|10001", "TEXT", ["90210", "10001"]),
        ("size text", "1|2|3|XL", "TEXT", ["1", "2", "3", "XL"]),
        ("Mobile", "5551234567|555 123 456", "TEXT", ["5551234567", "555 123 456"]),
        ("Mobile", "900|1000", "INTEGER", [900, 1000]),
        ("revenue_mobile", "125000.25|98000.50", "REAL", [125000.25, 98000.5]),
        ("Lines of code", "900|1000", "INTEGER", [900, 1000]),
        ("lines_of_code_text", "900|1000", "TEXT", ["900", "1000"]),
        ("bill_of_materials_version", "1.1|1.10", "TEXT", ["1.1", "1.10"]),
        ("Sales to date", "25000|31000.5", "REAL", [25000, 31000.5]),
        ("valid_to_date", "20240131", "DATE", ["2024-01-31"]),
        ("month", "09|10", "INTEGER", [9, 10]),
        ("customer_id", "3.0||4.0", "INTEGER", [3, None, 4]),
        ("order_date", "20240131|45306", "DATE", ["2024-01-31", "2024-01-15"]),
        ("Sold (DD/MM/YYYY)", "01/02/2024", "DATE", ["2024-02-01"]),
        ("Sold (mm/dd/yy)", "01/02/2024", "DATE", ["2024-01-02"]),
    ],
)
def test_a_header_can_settle_the_type(tmp_path, header, cells, kind, values):
    assert column(tmp_path, cells, header) == (kind, values)


def test_a_column_of_numbers_and_as_many_words_is_text_with_a_note(tmp_path):
    columns, [note] = read(tmp_path, "id,size\n1,38\n2,XL\n3,40\n4,S\n5,9\n")
    assert (columns[1].type, "line 3: 'XL' in the column 'size' is not a number" in note) == ("TEXT", True)


@pytest.mark.parametrize(
    ("header", "cells", "note"),
    [
        ("revenue", "500 60 17 1.2k", "line 5: '1.2k' .* sorts as text"),
        ("cases", "5 6 17 <5", "line 5: '<5' .* sorts as text"),
        ("billed_at", "25000 31000", "line 2: '25000' .* count of days, 1968-06-11"),
        ("InvoiceNo", "536379 536380 C536379", "^$"),
    ],
)
def test_a_reading_of_digits_that_may_be_wrong_is_noted(tmp_path, header, cells, note):
    lines = [f"{number},{cell}" for number, cell in enumerate(cells.split(), 1)]
    _, notes = read(tmp_path, "\n".join([f"id,{header}", *lines]))
    assert re.search(note, " ".join(notes))


def test_a_total_with_a_label_of_its_own_is_not_counted_twice(tmp_path):
    for rows in "North,10\nSouth,20\nAll,30", "Total,30\nNorth,10\nSouth,20":
        columns, [note] = read(tmp_path, f"region,sales\n{rows}")
        assert (columns[1].values, "left out" in note) == ([10, 20], True)


def test_a_header_may_have_mostly_blank_names(tmp_path):
    columns, _ = read(tmp_path, "a,,,d\n1,2,3,4\n5,6,7,8\n")
    assert [(each.name, each.values[0]) for each in columns] == [("a", 1), ("column_2", 2), ("column_3", 3), ("d", 4)]


def test_a_column_follows_the_conventions_that_its_neighbours_show(tmp_path):
    columns, notes = read(tmp_path, "units;price;sold;sent\n1.234;0,5;01/02/2024;13/02/2024\n")
    assert [each.values for each in columns] == [[1234], [0.5], ["2024-02-01"], ["2024-02-13"]]
    assert ("'1.234' in the column 'units'" in notes[0], "its day first" in notes[1]) == (True, True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("05/05/2024|01/02/2024", r"line 3: '01/02/2024' in the column 'value' could have its day or its month first"),
        ("13/02/2024|02/13/2024", "line 3: '02/13/2024' .* another way than '13/02/2024'"),
        ("2024-01-01|2024-01-02|2024-01-03|2024-02-30", "line 5: '2024-02-30' .* not a date"),
        ("12|1.234", "line 3: '1.234' .* thousands or for decimals"),
        ("1,5|2.5", "line 3: '2.5' .* another way than '1,5'"),
        ("$5|€6", "line 3: '€6' .* another unit than '.5'"),
        ("5%|0.06", "line 3: '0.06' .* another unit"),
        ("1|2|3|about 4", "line 5: 'about 4' .* not a number"),
        ("1|2|3|soon", "line 5: 'soon' .* not a number"),
    ],
)
def test_a_value_that_could_be_misread_is_named(tmp_path, cells, message):
    with pytest.raises(etude.EtudeError, match=message):
        column(tmp_path, cells, delimiter=";")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "line 1: .* looks like data"),
        ("Ada,Oslo\nBo,Rome\nCy,Oslo\n", "line 1: .* looks like data"),
        (f"Key,Customer,Customer,Sale,Sale\n{CLEAN}", "line 2: .* make the header one row"),
        (f"{CLEAN}4,Cy,10001,2024-0", "line 5: .* only 4 of the 5 columns"),
        (f"{CLEAN}4,Cy, Jr,10001,2024-01-01,3\n", "line 5: 6 cells under 5 columns"),
        ("firm,sales\nShell,40\nEni,9\nTotal,25\n", "line 4: .* don't add up"),
        (",".join(["a"] * 2001), "limit of 2,000 columns"),
    ],
)
def test_a_layout_that_could_be_misread_is_named(tmp_path, text, message):
    with pytest.raises(etude.EtudeError, match=message):
        read(tmp_path, text)


def test_a_file_over_the_limit_of_cells_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.storage.readers.data.grid.MAX_CELLS", 14)
    with pytest.raises(etude.EtudeError, match="line 4: more than the limit of 14 cells"):
        read(tmp_path, CLEAN)


def test_every_column_gets_a_name_of_its_own_that_needs_no_quotes(tmp_path):
    columns, _ = read(
        tmp_path, 'Order #,UnitPrice,Cost ($),,City,city,city_2,"a""); DROP",Größe %\n1,2,3,4,5,6,7,8,9\n'
    )
    names = "order_number UnitPrice cost column_4 City city_3 city_2 a_drop größe_percent"
    assert [each.name for each in columns] == names.split()


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_read_back_in_each_convention(tmp_path_factory, cents, marks):
    cells = "|".join(f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents)
    assert column(tmp_path_factory.getbasetemp(), cells, delimiter=";") == ("REAL", [amount / 100 for amount in cents])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_each_visible_sheet_of_data_is_a_table(tmp_path):
    sales = [
        ["Sales"],
        ["id", "sold", "weight", "price", "discount"],
        [1, datetime.datetime(2024, 1, 15), 1.234, "0,5", 0.05],
        [2, datetime.date(2024, 2, 3), "#DIV/0!", 2.125, 0.125],
    ]
    book = workbook(
        tmp_path / "b.xlsx", Sales=sales, About=[["Made in May."]], Empty=[], Old=sales, Towns=[["a"], ["b"]]
    )
    book["Old"].sheet_state = "hidden"
    for row in 3, 4:
        book["Sales"].cell(row, 1).number_format = "000"
        book["Sales"].cell(row, 5).number_format = "0.0%"
    book.save(tmp_path / "b.xlsx")
    tables, notes = read_tables(tmp_path / "b.xlsx")
    assert ([table.name for table in tables], "'About' is left out" in notes[0]) == (["Sales", "Towns"], True)
    assert [each.values for each in tables[0].columns] == [
        ["001", "002"],
        ["2024-01-15", "2024-02-03"],
        [1.234, None],
        [0.5, 2.125],
        [5, 12.5],
    ]


def test_a_lone_sheet_with_no_name_takes_the_file_s_and_needs_its_formulas_results(tmp_path):
    workbook(tmp_path / "Open Orders.xlsx", Sheet1=[["a", "b"], [1, 2]])
    assert read_tables(tmp_path / "Open Orders.xlsx")[0][0].name == "open_orders"
    workbook(tmp_path / "f.xlsx", Sheet1=[["a", "b"], [1, "=A2*2"]])
    with pytest.raises(etude.EtudeError, match="cell B2: its formula has no result"):
        read_tables(tmp_path / "f.xlsx")


def test_a_sheet_s_durations_are_seconds(tmp_path):
    workbook(tmp_path / "t.xlsx", Sheet1=[["id", "took"], *([n, datetime.timedelta(hours=13 * n)] for n in (1, 2))])
    assert read_tables(tmp_path / "t.xlsx")[0][0].columns[1] == ("took", "INTEGER", [46_800, 93_600])


def test_parquet_keeps_its_own_types(tmp_path):
    moment = datetime.datetime(2024, 1, 1, 0, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
    cases = {
        "code": (pyarrow.array(["12", None]).dictionary_encode(), "TEXT", "12"),
        "small": (pyarrow.array([0.1, None], pyarrow.float32()), "REAL", 0.1),
        "huge": (pyarrow.array([2**64 - 1, None], pyarrow.uint64()), "TEXT", str(2**64 - 1)),
        "price": ([decimal.Decimal("1.25"), None], "REAL", 1.25),
        "paid": ([True, None], "BOOLEAN", True),
        "day": ([datetime.date(2024, 1, 2), None], "DATE", "2024-01-02"),
        "written": (["2024-01-02", None], "DATE", "2024-01-02"),
        "at": (
            pyarrow.array([moment, None], pyarrow.timestamp("ns", "Europe/Oslo")),
            "DATETIME",
            "2024-01-01 00:30:00",
        ),
        "took": ([datetime.timedelta(minutes=1), None], "REAL", 60),
        "tags": ([["é"], None], "TEXT", '["é"]'),
        "image": ([b"\0", None], "BLOB", b"\0"),
    }
    table = pyarrow.table({name: array for name, (array, *_) in cases.items()} | {"__index_level_0__": [0, 1]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    [found], _ = read_tables(tmp_path / "t.parquet")
    assert found.columns == [(name, kind, [value, None]) for name, (_, kind, value) in cases.items()]


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    for year, columns in (2023, {"n": [1]}), (2024, {"n": [2], "added": ["x"]}):
        (tmp_path / f"t.parquet/year={year}").mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / f"t.parquet/year={year}/part-0.parquet")
    (tmp_path / "t.parquet/_SUCCESS").touch()
    [table], _ = read_tables(tmp_path / "t.parquet")
    assert {each.name: each.values for each in table.columns} == {
        "n": [1, 2],
        "year": [2023, 2024],
        "added": [None, "x"],
    }
    (tmp_path / "text.parquet").write_text(CLEAN)
    with pytest.raises(etude.EtudeError, match="cannot be read as Parquet"):
        read_tables(tmp_path / "text.parquet")
