"""CSV and JSON into records, as people really save them."""

import csv
import json
import os
import re
from datetime import UTC, datetime
from operator import itemgetter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import processes, properties, shared
from support.commands import coldboot as run
from support.commands import json_of

import coldboot
from coldboot.memory.ingest import csv_file, files

CLEAN = 'id,name,price,day\n007,"Müller, Jo",1234.5,2024-01-31\n010,Zoë €,-2.25,2024-02-03\n'
ROWS = [
    {"id": "007", "name": "Müller, Jo", "price": 1234.5, "day": "2024-01-31"},
    {"id": "010", "name": "Zoë €", "price": -2.25, "day": "2024-02-03"},
]
GERMAN = "id;name;price;day\n007;Müller, Jo;1.234,5;31.01.2024\n010;Zoë €;-2,25;03.02.2024\n"


def dated(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-03", second)


SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "dos": CLEAN + "\x1a",
    "two exports joined": "\ufeff" + CLEAN.replace("\n010", "\n\ufeffid,name,price,day\n010"),
    "no final newline": CLEAN.rstrip(),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "german": GERMAN,
    "excel's hint": "sep=;\n" + GERMAN,
    "tabs": GERMAN.replace(";", "\t").encode("utf-16"),
    "title": "Sales, by customer\n\n" + CLEAN,
    "padded title": "Sales 2024,,,\n,,,\n" + CLEAN,
    "title with commas over semicolons": "Sales, north, 2024\n" + GERMAN,
    "export details": "# Source: shop\nExported,2024-05-01\n" + CLEAN,
    "group names": "Who,,What,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n   \n,,,\n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , ").replace("Müller , ", "Müller,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"').replace("-2.25", "\u22122.25"),
    "full-width digits": CLEAN.replace("1234.5", "\uff11\uff12\uff13\uff14\uff0e\uff15"),
    "a row of units": CLEAN.replace("\n", "\n,,$,\n", 1),
    "day first": dated("31/01/2024", "03/02/2024"),
    "month first": dated("1/31/24", "2/3/24"),
    "jira": dated("31/Jan/24", "03/Feb/24"),
    "month names": dated("31-Jan-2024", '"February 3rd, 2024"'),
}


@pytest.fixture
def read(ws, folder):
    def read(content, name="t.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read.result = ws.ingest(name, **options)
        return ws.records.query(f"SELECT * FROM {read.result.tables[0]}")

    return read


def counts(result):
    return result.added, result.removed, result.unchanged


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, way):
    assert read(CLEAN) == ROWS
    assert read(SAVED[way]) == ROWS
    assert (counts(read.result), read.result.seq) == ((0, 0, 2), None)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be", "utf-32", "gb18030"])
def test_another_encoding_is_refused_until_it_is_named(read, encoding):
    with pytest.raises(coldboot.BadInput, match=r"t\.csv, line [12]") as raised:
        read(CLEAN.encode(encoding))
    assert "--encoding" in raised.value.hint
    assert read(CLEAN.encode(encoding), encoding=encoding) == ROWS


def test_a_bom_outranks_the_encoding_that_was_named(read):
    assert read(CLEAN.encode("utf-8-sig"), encoding="cp1252") == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "2.5", "NA", "1e3"], [1.0, 2.5, None, 1000.0]),
        (["02139", "94110"], ["02139", "94110"]),
        (["9007199254740993", "0"], [9007199254740993, 0]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["+4915112345678", "+15551234567"], ["+4915112345678", "+15551234567"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["1e999", "1_000", "١٢"], ["1e999", "1_000", "١٢"]),
        (["1,234", "12,34,567"], [1234, 1234567]),
        (["TRUE", "false"], [1, 0]),
        (["NA", "None", "x"], ["NA", "None", "x"]),
        (["2024-01-31 10:00", "1/31/2024 12:05:09 AM"], ["2024-01-31T10:00:00", "2024-01-31T00:05:09"]),
        (
            ["2024-01-31T10:00:00.5+00:00", "2024-01-31 10:00 +0530"],
            ["2024-01-31T10:00:00.5Z", "2024-01-31T10:00:00+05:30"],
        ),
        (["31/02/2024", "1.2.3"], ["31/02/2024", "1.2.3"]),
        (["=1+1", "a\n" + "long " * 50_000 + "b"], ["=1+1", "a\n" + "long " * 50_000 + "b"]),
    ],
    ids=range(14),
)
def test_a_column_gets_one_reading_that_fits_all_of_its_cells(read, cells, values):
    found = read("k,v\n" + "".join(f'x,"{cell}"\n' for cell in cells))
    assert repr([row["v"] for row in found]) == repr(values)


def test_the_last_cell_of_a_long_file_still_decides_its_column(read):
    found = read("zip,n\n" + "".join(f"{n + 10_000},{n}\n" for n in range(30_000)) + "02139,1\n")
    assert found[0] == {"zip": "10000", "n": 0}
    assert read.result.notices == ["t.csv: column 'zip' is text, since line 30002 has '02139'."]


def test_na_is_missing_in_text_only_where_the_file_uses_it_so(read):
    content = "country,sex,n\nNA,NA,NA\nDE,male,1\n"
    assert read(content)[0] == {"country": "NA", "sex": None, "n": None}
    assert {"country": "NA", "sex": None, "n": "NA"} in read(content.replace(",NA,", ",?,"), missing="?")


@pytest.mark.parametrize(
    ("content", "said", "options", "first"),
    [
        ("k,v\na,01/02/2024\n", "line 2: '01/02/2024'.*--dates", {"dates": "dmy"}, ["a", "2024-02-01"]),
        ("k,v\na,01/02/2024\n", "line 2: '01/02/2024'.*--keep-text", {"keep_text": "V"}, ["a", "01/02/2024"]),
        ("k;v\na;5\nb;1.234\n", "line 3: '1.234'.*--decimal", {"decimal": ","}, ["a", 5]),
        ("k\tv\na\t1,234\n", "line 2: '1,234'.*--decimal", {"decimal": ","}, ["a", 1.234]),
        ("ada,36\nbo,7\n", "line 1: the header is unclear.*--header-line", {"header_line": 0}, ["ada", 36]),
        ("k,1,2\na,5,6\n", "line 1: the header is unclear.*--header-line", {"header_line": 1}, ["a", 5, 6]),
        ("k,v\nあ,1\n".encode("shift_jis") + b"\x81\x40,2\n", "line 2.*--encoding", {"encoding": "sjis"}, ["あ", 1]),
    ],
)
def test_an_ambiguity_is_named_with_the_option_that_settles_it(read, content, said, options, first):
    with pytest.raises(coldboot.Error) as raised:
        read(content)
    assert re.search(said, f"{raised.value} {raised.value.hint}")
    assert list(read(content, **options)[0].values()) == first


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1.234;2,5\n", [{"a": 1234, "b": 2.5}]),
        ("a,b\n01/02/2024,1/31/2024\n", [{"a": "2024-01-02", "b": "2024-01-31"}]),
        ("name\nAda; Bo\nCy\nDi\n", [{"name": "Ada; Bo"}, {"name": "Cy"}, {"name": "Di"}]),
        ("name,tags\nAda,x;y;z\nBo,u;v;w\n", [{"name": "Ada", "tags": "x;y;z"}, {"name": "Bo", "tags": "u;v;w"}]),
        (",a\n0,x\n", [{"column_1": 0, "a": "x"}]),
        ("land,2023,2024\nDE,1,2\n", [{"land": "DE", "2023": 1, "2024": 2}]),
        ("a,,c\nx,y,z\nu,v,w\n", [{"a": "x", "column_2": "y", "c": "z"}, {"a": "u", "column_2": "v", "c": "w"}]),
        ("a,A,a_2\n1,2,3\n", [{"a": 1, "A_3": 2, "a_2": 3}]),
        ('a\tb\n"Hi" she said\t5" nail\n', [{"a": '"Hi" she said', "b": '5" nail'}]),
        ("a,b\n", []),
        ("true,inf\n1,2\n", [{"true": 1, "inf": 2}]),
        ("Report\n\nn\n1\n", [{"n": 1}]),
        ("Sales, north, 2024\n\na,b\nx,1\ny,2\n", [{"a": "x", "b": 1}, {"a": "y", "b": 2}]),
        ("a,b\n\nx,NA\ny,2\n", [{"a": "x", "b": None}, {"a": "y", "b": 2}]),
        ("#,b\n1,x\n2,y\n", [{"#": 1, "b": "x"}, {"#": 2, "b": "y"}]),
    ],
)
def test_headers_and_delimiters_are_found_in_files_of_odd_shapes(read, content, expected):
    assert read(content) == expected


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.csv", 'a,b\n"x\ny",1\n\n2,3,4\n5,6\n', "line 5: the row has 3 cells, but the header on line 1 has 2"),
        ("t.csv", "a,b\n1,2,3\n", "line 2: the row has 3 cells"),
        ("t.csv", "a,b,c\n1,2,3\n4,5", "line 3: the row has 2 cells"),
        ("t.csv", "a;b\n1;2\n3\n", "line 3: the row has 1 cell"),
        ("t.csv", 'a,b\n1,2\n3,"open\n4,5\n', "line 3: a quote is never closed"),
        ("t.csv", "a,b\né,1\n".encode() + b"\xe9,2\n", "line 3: it is not valid UTF-8"),
        ("t.csv", b"PK\3\4\0\0", "a workbook"),
        ("t.csv", "\ufeff\r\n", "it is empty"),
        ("t.xlsx", "a,b\n", "--format"),
        ("t.jsonl", '{"a": 1}\n\n{"a": \n{"a": 3}\n', "line 3: it is not valid JSON"),
        ("t.jsonl", '{"a": 1}\n5\n', "line 2: it is of type int"),
        ("t.json", '[\n{"a": 1},\n{"a": 2,}\n]', "line 3: it is not valid JSON"),
        ("t.json", '[\n{"a": 1},\n{"a": 2}\n', "line 4: it is not valid JSON: expecting ',' or ']'"),
        ("t.json", '[\n{"a": 1, "a": 2}]', "line 2: it is not valid JSON: the key 'a' comes twice"),
        ("t.json", '[{"a": ' + "[" * 100_000, "nested too deeply"),
        ("t.json", '{"a": [{"n": 1}], "b": [{"n": 2}]}', "Pass --key with one of: a, b"),
    ],
    ids=range(16),
)
def test_a_bad_file_is_reported_with_its_line_and_changes_nothing(ws, read, name, content, said):
    read(CLEAN, name, format="csv")
    with pytest.raises(coldboot.Error) as raised:
        read(content, name)
    assert said in f"{raised.value} {raised.value.hint}"
    assert (ws.records.query("SELECT * FROM t"), len(ws.journal.entries())) == (ROWS, 1)


@pytest.mark.parametrize("name", ["t.json", "t.JSONL"])
def test_json_reads_the_same_as_a_list_or_as_lines(read, name):
    for content in (json.dumps(ROWS, indent=2), "\r\n".join(map(json.dumps, ROWS))):
        assert read(content.encode("utf-16"), name) == ROWS


def test_the_rows_of_a_json_object_are_found_and_the_rest_is_named(read):
    assert read(json.dumps({"page": 1, "items": ROWS, "tags": ["x"]}), "t.json") == ROWS
    assert read.result.notices == ["t.json: read the list 'items', and left out page, tags."]
    assert read(json.dumps({"a": ROWS, "b": ROWS[:1]}), "t.json", key="b") == ROWS[:1]
    assert read('{"n": 12345678901234567890, "tags": ["x"]}', "u.json") == [
        {"n": "12345678901234567890", "tags": '["x"]'}
    ]


@properties.examples(10, 25)
def test_what_the_standard_writers_write_comes_back_wherever_the_chunks_end(ws, folder, monkeypatch, examples):
    text = st.text('ab é€"\n,;\t\\{]😀', max_size=90).map(lambda each: f"x{each}x")
    row = st.fixed_dictionaries({"a": text, "n": st.integers(-(2**62), 2**62), "z": text})

    @settings(max_examples=examples)
    @given(st.lists(row, min_size=1, max_size=6), st.sampled_from(",;\t"), st.integers(5, 40))
    def check(rows, delimiter, chunk):
        monkeypatch.setattr(files, "_CHUNK_BYTES", chunk)
        with open("t.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["a", "n", "z"], delimiter=delimiter)
            writer.writeheader()
            writer.writerows(rows)
        (folder / "u.json").write_text(json.dumps({"n": 10**30, "rows": rows}, indent=1))
        for name in ("t.csv", "u.json"):
            ws.ingest(name)
            found = ws.records.query(f"SELECT * FROM {name[0]} ORDER BY n, a, z")
            assert found == sorted(rows, key=itemgetter("n", "a", "z"))

    check()


def test_a_second_ingest_writes_only_the_difference_and_keeps_repeats(ws, read):
    def names(content):
        return "".join(sorted(row["k"] for row in read("k,v\n" + "".join(f"{each},1\n" for each in content))))

    ws.records.add("t", [{"k": "z"}])
    assert (names("aabc"), counts(read.result)) == ("aabcz", (4, 0, 0))
    assert (names("cbaa"), counts(read.result), read.result.seq) == ("aabcz", (0, 0, 4), None)
    assert (names("aaabd"), counts(read.result)) == ("aaabdz", (2, 1, 3))
    assert (names("ac"), counts(read.result)) == ("acz", (1, 4, 1))
    assert (names(""), counts(read.result)) == ("z", (0, 2, 0))
    ws.undo()
    assert (names("ac"), counts(read.result)) == ("acz", (0, 0, 2))


def test_one_file_ingested_on_two_branches_merges_to_one_copy(ws, read):
    with ws.fork("side") as side:
        read(CLEAN)
        side.ingest("t.csv")
    ws.merge("side")
    assert ws.records.query("SELECT * FROM t") == ROWS


def test_two_ingests_of_one_file_at_once_add_it_once(ws, read, folder):
    with coldboot.open(folder) as other:
        processes.at_point(ws, "begin", lambda: other.ingest("t.csv"))
        assert read(CLEAN) == ROWS


def test_a_file_that_changes_while_it_is_read_is_refused(ws, read, folder):
    def append(done, total):
        with open(folder / "t.csv", "a") as file:
            file.write("011,x,1,2024-01-01\n")

    with pytest.raises(coldboot.Error, match="changed while it was read"):
        read(CLEAN, progress=append)
    assert ws.records.tables() == []


def test_a_folder_of_tables_is_all_or_nothing(ws, folder):
    (folder / "in").mkdir()
    (folder / "in/2024 Sales.csv").write_text(CLEAN)
    (folder / "in/z.jsonl").write_text("{")
    with pytest.raises(coldboot.Error, match=r"z\.jsonl, line 1"):
        ws.ingest("in")
    assert ws.records.tables() == []
    (folder / "in/z.jsonl").write_text('{"a": 1}')
    assert ws.ingest("in").tables == ["t_2024_sales", "z"]


@pytest.mark.parametrize(("options", "point"), [({}, "blob_written"), ({"text": "v"}, "rows_written")])
def test_a_killed_ingest_leaves_nothing_and_can_be_run_again(ws, folder, options, point):
    (folder / "t.csv").write_text("v\n" + "".join(f"row {os.urandom(30).hex()}\n" for _ in range(1200)))
    code = f"""
        import coldboot
        from support.processes import at_point
        ws = coldboot.open()
        at_point(ws, {point!r})
        ws.ingest("t.csv", **{options})
    """
    processes.run(folder, code, status=processes.KILLED)
    assert ws.journal.entries() == []
    steps = []
    assert ws.ingest("t.csv", progress=lambda done, total: steps.append(done / total), **options).added == 1200
    assert steps == sorted(steps) and steps[-1] == 1 and any(0 < step < 1 for step in steps)
    assert ws.journal.verify().ok


@pytest.mark.parametrize(
    "options",
    [
        {"fields": {"colour": "name"}},
        {"into": "rows"},
        {"table": "t", "text": "name"},
        {"encoding": "hex"},
        {"delimiter": ";;"},
        {"latest_year": 27},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused(read, options):
    with pytest.raises(coldboot.Error, match="option"):
        read(CLEAN, **options)


def test_the_command_knows_a_file_from_any_folder(folder):
    run("ingest", "missing.csv", status=2)
    assert not list(folder.iterdir())
    (folder / "data").mkdir()
    (folder / "data/t.csv").write_text(GERMAN)
    done = run("ingest", "data/t.csv")
    assert done.stdout == "Ingested data/t.csv into table t: 2 rows added.\n"
    assert "decimal comma" in done.stderr
    assert json_of("-C", "data", "ingest", "t.csv")["unchanged"] == 2


@pytest.mark.system
def test_the_shared_tables_give_the_figures_of_their_source(ws):
    def one(sql):
        return [tuple(row.values()) for row in ws.records.query(sql)]

    assert all(ws.ingest(path).added for path in shared.data("tables").iterdir())
    shapes = {table.name: (table.rows, len(table.columns)) for table in ws.records.tables()}
    assert shapes == {"penguins": (344, 8), "us_births_2000_2014": (5479, 5), "bechdel_movies": (1794, 15)}
    assert one("SELECT species, count(*) FROM penguins GROUP BY 1") == [
        ("Adelie", 152),
        ("Chinstrap", 68),
        ("Gentoo", 124),
    ]
    measures = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g", "sex")
    assert one(f"SELECT {', '.join(f'sum({each} IS NULL)' for each in measures)} FROM penguins") == [(2, 2, 2, 2, 11)]
    assert one("SELECT sum(births), min(day_of_week), max(day_of_week) FROM us_births_2000_2014") == [
        (62_187_024, 1, 7)
    ]
    assert one("SELECT binary, count(*) FROM bechdel_movies GROUP BY 1") == [("FAIL", 991), ("PASS", 803)]
    assert one('SELECT min(year), max(year), sum("period code" IS NULL) FROM bechdel_movies') == [(1970, 2013, 179)]
    assert one('SELECT sum(intgross IS NULL), sum("domgross_2013$" IS NULL) FROM bechdel_movies') == [(11, 18)]


def test_a_possible_title_over_a_single_column_is_named(ws):
    (ws.path / "names.csv").write_text("Report\n\nname\nAda\nBo\n")
    assert "--header-line 3" in ws.ingest(ws.path / "names.csv").notices[0]


def column(cells, name="v", delimiter=","):
    quoted = (f'"{cell}"' if delimiter in cell else cell for cell in cells)
    return f"k{delimiter}{name}\n" + "".join(f"x{delimiter}{cell}\n" for cell in quoted)


def said_of(raised):
    return f"{raised.value} {raised.value.hint}"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("v", ["12E3", "45E10", "1003"]),
        ("v", ["1e3", "2e5"]),
        ("v", ["1.10", "1.1"]),
        ("Version", ["3.9", "3.10", "3.11"]),
        ("v", ["555 123 456", "555 987 654"]),
        ("v", ["1.123456789012345678", "1.123456789012345679", "2.50"]),
        ("v", ["90000000000000.09", "1"]),
        ("v", ["1e-999", "1"]),
        ("dialling code", ["+44", "+1"]),
        ("part", ["12E-3", "1.5"]),
    ],
    ids=range(10),
)
def test_codes_and_long_decimals_keep_their_spelling_and_the_column_is_named(read, name, cells):
    assert [row[name] for row in read(column(cells, name))] == cells
    assert repr(name) in read.result.notices[0]


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ('k,v\nx,"1.10"\ny,"1.9"\n', {}, ["1.10", "1.9"]),
        ('k,v\n1,"3.10"\n2,"3.11"\n', {}, ["3.10", "3.11"]),
        ('"k","v"\n"1","3.10"\n"2","3.11"\n', {}, [3.1, 3.11]),
        ("k,v\nx,0.500\ny,12.3\n", {}, [0.5, 12.3]),
        ("k,v\nx,1.10\ny,1.1\n", {"decimal": "."}, [1.1, 1.1]),
        ("k,v\nx,0.10000000000000001\ny,1.000000000000000056e-01\n", {}, [0.1, 0.1]),
    ],
)
def test_a_decimal_is_a_number_unless_the_file_marks_it_as_a_code(read, content, options, values):
    assert [row["v"] for row in read(content, **options)] == values


def test_a_late_cell_is_seen_among_many_plain_numbers(read, monkeypatch):
    monkeypatch.setattr(csv_file, "_BLOCK_CELLS", 1000)
    plain = [f"{n}.25" for n in range(1, 3000)]
    assert read(column([*plain, "0.123456789012345678"]))[0]["v"] == "1.25"
    with pytest.raises(coldboot.BadInput, match="line 3001"):
        read(column([*plain, "5%"]))


def test_a_long_decimal_in_json_keeps_every_digit(read):
    found = read('{"a": 1.123456789012345678, "b": 0.30000000000000004, "c": [1e999]}', "t.json")
    assert found == [{"a": "1.123456789012345678", "b": 0.1 + 0.2, "c": '["1e999"]'}]
    assert "column 'a' has numbers as text" in read.result.notices[0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,100.50", "200.25", "$ 50", "$ -", "$.50"], [1100.5, 200.25, 50, 0, 0.5]),
        (["-$5", "$-5", "($5)", "$(5)", "(5)", "5-", "+$5"], [-5, -5, -5, -5, -5, -5, 5]),
        (["1.100,50 €", "-2,25\xa0€", "€3"], [1100.5, -2.25, 3]),
        (["1 100,50", "200"], [1100.5, 200]),
        (["1 100", "200"], [1100, 200]),
        (["CHF 1'100.50", "2 CHF"], [1100.5, 2]),
        (["R$ 5,50", "R$ 6"], [5.5, 6]),
        (["Rs. 1,00,000", "Rs. 5"], [100_000, 5]),
        (["12.5%", "7 %", "(3%)", "0", "100%"], [0.125, 0.07, -0.03, 0, 1]),
    ],
    ids=range(9),
)
def test_amounts_are_numbers_however_a_spreadsheet_shows_them(read, cells, values):
    assert [row["v"] for row in read(column(cells))] == values


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["$5", "€6"], "line 3: column 'v' has both '$5' and '€6'"),
        (["5%", "7"], "line 3: column 'v' has both '5%' and '7'"),
        (["$5", "$6", "$1.2M"], "line 4: '$1.2M' is no amount"),
        (["€1.234", "€5"], "line 2: '€1.234' in column 'v' is ambiguous"),
    ],
)
def test_amounts_that_would_not_add_up_are_refused(read, cells, said):
    with pytest.raises(coldboot.BadInput) as raised:
        read(column(cells))
    assert said in said_of(raised) and "--keep-text" in raised.value.hint
    assert [row["v"] for row in read(column(cells), keep_text="v")] == cells


SALES = "who,n\nAda,1100.50\nBo,200.25\nCy,50\n"
DATED = "day,who,n\n2024-01-30,Ada,1100.50\n2024-01-31,Bo,200.25\n2024-02-01,Cy,50\n"


@pytest.mark.parametrize(
    "content",
    [
        *(
            f"{SALES}{label},1350.75\n"
            for label in ("Total", "GRAND TOTAL:", "Summe", "合計", "Total sales", "All", "")
        ),
        SALES + ',\nTotal,"$1,350.75"\nAverage,450.25\n',
        DATED + "Total,,1350.75\n",
        DATED + ",Total,1350.75\n",
        "who,n\nAda,1100.50\nBo,200.25\nNorth Total,1300.75\nCy,50\nSouth Total,50\nGrand Total,1350.75\n",
        "area,who,n\nN,Ada,1100.50\nN,Bo,200.25\nN,Subtotal,1300.75\nS,Cy,50\nS,Subtotal,50\n",
        "id,n\n1,1100.50\n2,200.25\n3,50\nTotal,1350.75\n",
        "id,n\n1,1100.50\n2,200.25\n3,50\n,1350.75\n",
        ",who,n\n,Ada,1100.50\n,Bo,200.25\n,Cy,50\nTotal,,1350.75\n",
    ],
    ids=range(15),
)
def test_rows_of_totals_are_left_out_so_that_a_sum_counts_once(ws, read, content):
    options = {"totals": "skip"} if "Average" in content else {}
    assert [row["n"] for row in read(content, **options)] == [1100.5, 200.25, 50]
    assert "left out the totals" in read.result.notices[-1]
    assert {each["type"] for each in ws.records.query("SELECT typeof(n) type FROM t")} == {"real"}


@pytest.mark.parametrize(
    "content",
    [
        SALES + "Total,1351\n",
        SALES + "Yhteensä,1350.75\n",
        SALES + "Average,450.25\n",
        SALES.replace("\n", "\nTotal,1350.75\n", 1),
    ],
    ids=["it does not add up", "an unknown word", "an average", "on top"],
)
def test_a_row_that_may_be_a_total_is_refused_until_that_is_settled(read, content):
    with pytest.raises(coldboot.BadInput, match="may be a row of totals"):
        read(content)
    assert (len(read(content, totals="skip")), len(read(content, totals="keep"))) == (3, 4)


@pytest.mark.parametrize(
    "content",
    [
        "film,year\nGhost,1990\nTotal Recall,1990\nUp,2009\n",
        "firm,land,n\nShell,UK,1\nTotal,FR,2\nBP,UK,4\n",
        "k,n\na,1\nb,2\nc,3\nd,6\n",
        "word,meaning\nsum,all of it\nTotal,the same\n",
    ],
)
def test_a_row_that_only_resembles_a_total_is_kept(read, content):
    assert len(read(content)) == content.count("\n") - 1


def test_a_header_that_is_repeated_is_no_row(read):
    assert read(CLEAN + CLEAN) == ROWS + ROWS


@pytest.mark.parametrize(
    "content",
    [
        "tags\nred\nblue;green\ngrey;pink\nlime;teal\n",
        "tags\nblue|green\ngrey|pink\nlime|teal\n",
        "name,,\nAda,x,y\nBo,u,v\n",
    ],
)
def test_a_header_is_not_taken_for_a_title(read, content):
    with pytest.raises(coldboot.BadInput, match=r"line 1: the header is unclear"):
        read(content)
    assert len(read(content, header_line=1)) == content.count("\n") - 1


@pytest.mark.parametrize("title", ["Staff\n\n", "Staff of the shop\n", "Staff 2024,\n"])
def test_a_title_is_passed_over_above_columns_of_text(read, title):
    assert read(f"{title}name,city\nAda,Paris\nBo,Oslo\n")[0] == {"name": "Ada", "city": "Paris"}


def test_a_century_that_is_in_doubt_is_asked_for(read):
    with pytest.raises(coldboot.BadInput, match=r"line 3: '1/31/68' .* could be in 1968 or in 2068"):
        read(column(["1/31/05", "1/31/68"]))
    found = read(column(["1/31/05", "1/31/68"]), latest_year=2027)
    assert [row["v"] for row in found] == ["2005-01-31", "1968-01-31"]
    soon = f"1/31/{datetime.now(UTC).year % 100 + 2}"
    assert read(column([soon], "due"))[0]["due"].startswith("20") and "--latest-year" in read.result.notices[0]
    with pytest.raises(coldboot.BadInput, match="could be in"):
        read(column([soon], "birth date"))


@pytest.mark.parametrize(
    ("to", "more", "path", "options"),
    [
        ("2026/sales.csv", "", "data", {}),
        ("2026/sales.csv", "3,0\n", "data/2026/sales.csv", {}),
        ("revenue.csv", "3,0\n", "data", {"table": "sales"}),
    ],
)
def test_a_file_that_has_moved_is_counted_once(ws, folder, to, more, path, options):
    (folder / "data/2026").mkdir(parents=True)
    (folder / "data/sales.csv").write_text("id,n\n1,5\n2,6\n")
    ws.ingest("data", **options)
    (folder / "data/sales.csv").unlink()
    (folder / "data" / to).write_text("id,n\n1,5\n2,6\n" + more)
    assert "data/sales.csv, which has gone" in ws.ingest(path, **options).notices[0]
    assert ws.records.query("SELECT sum(n) n FROM sales") == [{"n": 11}]
    assert (ws.records.tables()[0].sources, ws.ingest(path, **options).seq) == ([f"data/{to}"], None)


def test_a_file_that_has_moved_and_gained_its_first_fraction_is_counted_once(read, folder):
    read("k,n\nrent,5\nfood,1\n", "draft.csv", table="t")
    (folder / "draft.csv").unlink()
    assert [row["n"] for row in read("k,n\nrent,5\nfood,1\nbus,2.5\n", "final.csv", table="t")] == [5, 1, 2.5]


def test_a_file_that_has_moved_and_gained_a_column_is_counted_once(read, folder):
    read("k,n\nrent,5\nfood,1\n", "draft.csv", table="t")
    (folder / "draft.csv").unlink()
    rows = read("who,k,n\nada,rent,5\nbo,food,1\n", "final.csv", table="t")
    assert [(row["who"], row["n"]) for row in rows] == [("ada", 5), ("bo", 1)]


def test_the_rows_of_a_file_that_was_deleted_stay_beside_the_next_ones(ws, read, folder):
    read("k,n\nrent,5\nfood,1\n", "january.csv", table="t")
    (folder / "january.csv").unlink()
    assert len(read("k,n\nrent,5\nfood,2\n", "february.csv", table="t")) == 4
