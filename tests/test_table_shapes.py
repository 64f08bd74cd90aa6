"""Encodings, headers, quotes, times, curves in rows, and workbooks."""

import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastest import read_table
from fastest._table.names import in_hertz, meaning
from tests.test_table import CLEAN, NAMES, ROWS, SETTINGS, body, read, with_line


@pytest.mark.parametrize("above", ["", SETTINGS[:900] + "\n\n"], ids=["short", "long"])
@pytest.mark.parametrize(
    ("encoding", "header"),
    [
        ("cp1251", "Время (мс),Амплитуда"),
        ("cp1251", "время,сигнал"),
        ("shift_jis", "時間 (ms),信号"),
        ("shift_jis", "周波数(Hz),実部"),
        ("cp1252", "t (µs),T (°C)"),
        ("cp1252", "Durée,Intensité"),
        ("cp1252", "Größe,R (Ohm·cm²)"),
        ("utf-16-be", "t,v"),
    ],
)
def test_legacy_encodings(encoding, header, above):
    table = read(f"{above}{header}\n{body()}".encode(encoding))
    assert table.names == tuple(header.split(","))
    assert_array_equal(table, ROWS)


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize(
    "header",
    [
        "  time      signal",
        "time signal",
        "time,signal",
        "time; signal",
        "time\tsignal",
        '"time,signal"',
        '"  time    signal"',
        "Columns: time, signal",
        "Definition=time, signal, 0",
        "Fields=time\tsignal",
        "time,signal,remark",
    ],
)
def test_names_that_are_parted_otherwise_than_the_rows(header, delimiter):
    table = read(f"Run 7 of 9\n{header}\n" + body("{}" + delimiter + "{}"))
    assert (table.names, table.notes) == (NAMES, ())
    assert_array_equal(table, ROWS)


@pytest.mark.parametrize(
    "header", ["Echo time Net signal", "wait height", "a,b,c", "# time and signal", "time,v\n\n"]
)
def test_names_that_are_given_up_are_noted(header):
    form = "{0},{1},{1}" if header.startswith("time,v") else "{},{}"
    table = read(f"{header}\n" + body(form))
    assert not any(table.names)
    assert "line 1 was not read as the names" in table.notes[0]


def test_a_row_of_units_that_looks_like_a_comment():
    table = read("\tPt\tFreq\n\t#\tkHz\n" + body("\t{}\t{}"))
    assert (table.names, table.units) == (("", "Pt", "Freq"), ("", "#", "kHz"))


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("frequency", "f|Freq|freq/Hz|Frequency (kHz)|Freq. [Hz]|Frequenz|FreqKHz|FREQUENCY_HZ"),
        ("angular frequency", "omega|ω (rad/s)|Angular frequency|Ang. Freq."),
        ("real", "Z'|Z′ (Ω)|Z'(a)|Re(Z)/Ohm|Zreal|Z Real|Z_re|ReZ|Real|Z1|Eps1|ε'|Realteil"),
        ("imaginary", "Z''|Z″|Z\"/ohm|-Im(Z)|−Z'' (Ω)|Zimag|Z Imag|ImZ|Imaginary|Z2|eps''|-Zim"),
        ("modulus", "Zmod|Z (Ω)|Mod(Z)|Magnitude|Z Mag|abs(Z)|Impedance/Ohm"),
        ("phase", "Zphz|Phase(Z)/deg|-Phase (°)|neg. Phase / °|θ|Z_phase|Phase angle"),
        ("time", "t|Time [s]|time_ms|Elapsed Time (s)"),
        ("well", "A1|h12|P24|B07"),
        ("", "signal|Range|Remark|Image|Zsig|Temp. [°C]|T° 600|Prime|Operator's|Model|A600"),
    ],
)
def test_what_names_say(role, names):
    assert {name: meaning(name).role for name in names.split("|")} == dict.fromkeys(
        names.split("|"), role
    )


def test_units_of_frequency_that_are_spaced_otherwise():
    labels = "FreqKHz", "FreqHz", "f (K Hz)", "Peak Hz", "f (mhz)"
    assert [*map(in_hertz, labels)] == [1e3, 1, 1e3, 1, None]


def test_units_of_frequency():
    labels = "f/Hz", "f_kHz", "f (MHz)", "f [mHz]", "w/rad/s", "FREQ(HZ)", "freq"
    assert [*map(in_hertz, labels)] == [1, 1e3, 1e6, 1e-3, 0.5 / np.pi, 1, None]


@pytest.mark.parametrize("delimiter", [",", "\t", ";", " "])
@pytest.mark.parametrize("line", [2, 30, 60, 61])
@pytest.mark.parametrize("cell", ['"lid open\nclosed"', '"a ""b""\r\n\r\n# 5,6\r\n"'])
@pytest.mark.parametrize("place", [0, 2])
def test_a_line_break_in_quotes(cell, line, delimiter, place):
    rows = [[*map(str, row)] for row in [NAMES, *ROWS]]
    for number, row in enumerate(rows, 1):
        row.insert(place, cell if number == line else "ok")
    table = read("".join(delimiter.join(row) + "\n" for row in rows))
    assert_array_equal(np.c_[table["time"], table["signal"]], ROWS)
    numbers = np.arange(2, 62)
    assert_array_equal(table.lines, numbers + cell.count("\n") * (numbers > line))
    assert not any("left out" in note for note in table.notes)


def test_a_line_break_in_a_name():
    table = read('"Signal\n(mV)","Time\r\n(ms)"\n' + body())
    assert (table.names, table.lines[0]) == (("Signal (mV)", "Time (ms)"), 4)


def test_a_stray_quote_swallows_no_rows():
    text = "t,v,note\n" + body("{},{},ok")
    for title in ('"Run 7', '5" disk'):
        assert len(read(f'{title}\n{text}15.25,4,"ok"\n')) == 61
    with pytest.raises(ValueError, match="line 5 opens a quote that holds the row"):
        read(with_line(with_line(text, 5, '1,2,"'), 6, '1.25,2,"'))


@pytest.mark.parametrize("form", ["{},{}", "{}\t{}", "{1};{0}"])
@pytest.mark.parametrize(
    ("cells", "unit", "expected"),
    [
        ("0:00:00|0:30:00|1:00:36|100:00:00", "h", [0, 0.5, 1.01, 100]),
        ("00:10|00:40|01:30|25:00", "", [1 / 6, 2 / 3, 1.5, 25]),
        ("12:00:00|23:00:00|1.02:00:00|2 days 01:00:00", "h", [12, 23, 26, 49]),
        ("22:00:00|23:00:00|00:00:00|01:30:00", "h", [22, 23, 24, 25.5]),
        ("0:00:00|20:00:00|0:00:00|1:00:00", "h", [0, 20, 24, 25]),
        ("1:00:00|2:00:00|1:00:00|2:00:00", "h", [1, 2, 1, 2]),
        ("0s|600s|1200 s|1800s", "s", [0, 600, 1200, 1800]),
        ("0 h 0 min|0 h 7 min|1 h 5 min|25 h 0 min", "min", [0, 7, 65, 1500]),
        ("0 h|0 h 30 min|1 h|1h 0min 36s", "h", [0, 0.5, 1, 1.01]),
        ("11:00 AM|12:30 PM|1:00 PM|2:00 PM", "h", [11, 12.5, 13, 14]),
        ("2024-02-27|2024-02-28|2024-03-01|2025-03-01", "d", [0, 1, 3, 368]),
        ("01.02.2024|02.02.2024|03.02.2024|05.02.2024", "d", [0, 1, 2, 4]),
        ("1/30/24|1/31/24|2/1/24|2/3/24", "d", [0, 1, 2, 4]),
        ("30-Jan-24|31-Jan-24|01-Feb-24|03-Feb-24", "d", [0, 1, 2, 4]),
        ("30 January 2024|31 January 2024|1 Feb 2024|3 Feb 2024", "d", [0, 1, 2, 4]),
        ('"Jan 30, 2024"|"Jan 31, 2024"|"Feb 1, 2024"|"Feb 3, 2024"', "d", [0, 1, 2, 4]),
        ("1/2/2024 9:00|1/2/2024 9:30|1/2/2024 10:00|1/2/2024 12:00", "h", [0, 0.5, 1, 3]),
        (
            "2024-03-30T23:00Z|2024-03-31T01:00+01:00|2024-03-31T03:00+02:00|2024-04-01",
            "h",
            [0, 1, 2, 25],
        ),
    ],
)
def test_times_and_dates(form, cells, unit, expected):
    table = read(body(form, [("when", "v"), *zip(cells.split("|"), [9.5, 7, 5, 4], strict=True)]))
    assert_allclose(table["when"], expected)
    assert (table.units[table.names.index("when")], table["v"].tolist()) == (unit, [9.5, 7, 5, 4])


@pytest.mark.parametrize("delimiter", [",", " "])
def test_a_date_and_its_time_in_two_columns(delimiter):
    text = "date,time,v\n2024-01-05,23:00:00,3\n2024-01-06,01:00:00,2\n2024-01-08,01:00:00,1\n"
    assert read(text.replace(",", delimiter))["time"].tolist() == [0, 2, 50]


def test_times_beside_text_and_slips():
    text = "Time,v,note\n0:00:00,5,ok\n1:00:00,4,ok\n2:00:00,3,ok\n"
    assert read(text)["time"].tolist() == [0, 1, 2]
    for line, value in enumerate("543", 2):
        with pytest.raises(ValueError, match=f"line {line}, column 2: '#REF!'"):
            read(text.replace(f",{value},", ",#REF!,"))


def test_a_time_in_a_new_form_starts_no_footer():
    table = read("".join(f"{hour}:00:00,5\n" for hour in range(24)) + "\n1.00:00:00,5\n")
    assert (table.column(1).tolist(), table.notes) == ([*range(25)], ())


def test_settings_between_comments_are_no_counts():
    assert read("#channels\n4\n#ns/channel\n0.5\n#counts\n9\n7\n5\n3\n")["counts"].tolist() == [
        9,
        7,
        5,
        3,
    ]


def test_a_time_without_a_value_is_a_row():
    table = read("Time,A1\n0:00:00,1\n1:00:00,\n2:00:00,3\n,4\n")
    assert_array_equal(table, [[0, 1], [1, np.nan], [2, 3], [np.nan, 4]])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("01/02/2024|02/02/2024|03/02/2024", "line 2 .* the day or the month first"),
        ("2024-01-30|2024-01-31|2024-01-32", "not all valid"),
        ("0:00:00|l:00:00|2:00:00", "line 3 has 'l:00:00'"),
        ("2024-01-30 10:00|11:00|12:00", "line 3 has a time, but no date"),
    ],
)
def test_unclear_times_are_refused_where_they_are_used(cells, message):
    table = read("when,a,b\n" + "".join(f"{cell},1,2\n" for cell in cells.split("|")))
    with pytest.raises(ValueError, match=message):
        table["when"]


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize(
    "times", ["0,1,2,3,4,5", "0:00:00,1:00:00,2:00:00,3:00:00,4:00:00,5:00:00"]
)
def test_curves_in_rows(times, delimiter):
    text = (
        f"Plate 7\nWavelength,600,nm\nShaking,5,10\n\nTime [h],{times}\nA1,9,8,7,6,5,4\n"
        "\nA2,1.5,OVER,,4,5\n\nEnd Time:,10:30:00\n"
    )
    table = read(text.replace(",", delimiter), rows=True, missing="OVER")
    assert (table.names, table.units[0], table.notes) == (("Time [h]", "A1", "A2"), "h", ())
    nan = np.nan
    assert_array_equal(table.values.T, [range(6), range(9, 3, -1), [1.5, nan, nan, 4, 5, nan]])
    with pytest.raises(ValueError, match="rows as columns: line 3, column 3: 'OVER'"):
        read(text.replace(",", delimiter), rows=True)


def test_a_title_that_starts_with_a_number_parts_two_blocks():
    text = f"25 C\n{CLEAN}\n40 C\n{CLEAN}"
    assert "left out block 2 (lines 66-125)" in read(text).notes[0]
    assert read(text, block=2).names == NAMES
    with pytest.raises(ValueError, match="line 62"):  # Without a blank line, it may be a row.
        read(f"{CLEAN}15.25 4\n{CLEAN}")


def test_blocks_of_curves_in_rows():
    text = "OD\nt,0,1,2,3,4\nA1,1,2,3,4,5\n\nGFP\nt,0,1,2,3,4\nA1,6,7,8,9,9\n"
    assert "left out block 2" in read(text, rows=True).notes[0]
    assert read(text, rows=True, block=2)["A1"].tolist() == [6, 7, 8, 9, 9]


def workbook(**sheets):
    """The bytes of an .xlsx. A cell is text, a number, None, or (a number, its format's number)."""
    formats = [0, 21, 22, 46]  # General, h:mm:ss, a date with a time, and [h]:mm:ss

    def cell(value):
        if isinstance(value, str):
            if value.startswith("#"):
                return f'<c t="e"><v>{value}</v></c>'
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        number, form = value if isinstance(value, tuple) else (value, 0)
        return "<c/>" if value is None else f'<c s="{formats.index(form)}"><v>{number}</v></c>'

    base = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    links = "".join(
        f'<Relationship Id="{name}" Type="{base}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    styles = "".join(f'<xf numFmtId="{form}"/>' for form in formats)
    book = f'<Relationship Id="a" Type="{base}/officeDocument" Target="xl/workbook.xml"/>'
    parts = {
        "_rels/.rels": f"<Relationships>{book}</Relationships>",
        "xl/workbook.xml": f'<workbook xmlns:r="{base}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
        "xl/styles.xml": f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>",
    }
    for name, rows in sheets.items():
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        parts[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_workbook_keeps_its_rows_and_columns():
    rows = [[], ["Run 7, wet"], [None, "time\n(ms)", 25.0], *([None, *row] for row in ROWS)]
    table = read(workbook(Data=rows))
    assert (table.names, table.lines[0]) == (("", "time (ms)", "25"), 4)
    assert_array_equal(table.values[:, 1:], ROWS)


def test_the_choice_of_a_sheet():
    content = workbook(Empty=[], Info=[["Gain", 40]], Wet=[NAMES, *ROWS], Dry=[NAMES, *ROWS[:30]])
    table = read(content)
    assert len(table) == 60
    assert table.notes[0].startswith("read the sheet 'Wet', and left out 'Info', 'Dry'")
    for sheet in ("dry", 4, "4"):
        assert (len(read(content, sheet=sheet)), read(content, sheet=sheet).notes) == (30, ())
    with pytest.raises(ValueError, match="no sheet 'Damp'; the sheets are 1 'Empty', 2 'Info'"):
        read(content, sheet="Damp")
    with pytest.raises(ValueError, match="is for workbooks"):
        read(CLEAN, sheet=1)


@pytest.mark.parametrize(("form", "start"), [(21, 0), (46, 0), (22, 45_000)])
def test_a_workbooks_times(form, start):
    rows = [[(start + k / 2, form), 9 - k] for k in range(6)]
    assert read(workbook(A=[["Time", "v"], *rows]))["Time"].tolist() == [0, 12, 24, 36, 48, 60]


def test_a_workbooks_errors_are_no_missing_values():
    with pytest.raises(ValueError, match="line 31, column 2: '#DIV/0!'"):
        read(workbook(A=[*ROWS[:30], [7.7, "#DIV/0!"], *ROWS[30:]]))


def test_npy_in_rows(tmp_path):
    np.save(tmp_path / "a.npy", np.transpose(ROWS))
    assert_array_equal(read_table(tmp_path / "a.npy", rows=True), ROWS)


@pytest.mark.parametrize("names", ["t (мс);U", "t, с;U, В", "Time (мин);OD"])
def test_a_short_cyrillic_word_is_not_garbled_in_silence(names):
    content = f"{names}\n1;8\n2;4\n3;2\n".encode("cp1251")
    (note,) = read_table(io.BytesIO(content)).notes
    assert "`encoding='cp1251'`" in note
    table = read_table(io.BytesIO(content), encoding="cp1251")
    assert (";".join(table.names), table.notes) == (names, ())


@pytest.mark.parametrize("names", ["r (Å);Größe", "Durée;I à 20 °C", "año;A (×10)"])
def test_western_names_get_no_such_note(names):
    table = read_table(io.BytesIO(f"{names}\n1;8\n2;4\n3;2\n".encode("cp1252")))
    assert (";".join(table.names), table.notes) == (names, ())


@pytest.mark.parametrize(
    "times", [["0:00", "30:00", "1:00:00", "1:30:00"], ["0:00", "0:30", "1:00:00", "1:30"]]
)
def test_times_of_two_parts_among_those_of_three(times):
    table = read_table(io.StringIO("Time,v\n" + "".join(f"{time},1\n" for time in times)))
    assert (table["Time"].tolist(), table.units[0]) == ([0, 0.5, 1, 1.5], "h")


def test_a_sheet_of_numbers_stored_as_text_counts():
    as_text = [[str(cell) for cell in row] for row in ROWS]
    assert len(read(workbook(Info=[["Gain", 40]], Data=[NAMES, *as_text]))) == 60
