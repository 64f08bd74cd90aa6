"""Files as people, spreadsheets and instruments write them."""

import gzip
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastest import read_table
from fastest._table.dialect import Dialect
from fastest._table.pieces import read_pieces

ROWS = [(0.25 * i, round(900 * np.exp(-i / 4) - 30, 4)) for i in range(1, 61)]
NAMES = ("time", "signal")


def body(form="{},{}", rows=ROWS):
    return "".join(form.format(*row) + "\n" for row in rows)


def read(text, **options):
    return read_table(io.BytesIO(text.encode() if isinstance(text, str) else text), **options)


def with_line(text, number, line):
    lines = text.split("\n")
    lines[number - 1] = line
    return "\n".join(lines)


CLEAN = "time,signal\n" + body()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SETTINGS = "".join(f"Setting{i}\t{i / 7:.3f}\n" for i in range(200))
SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "double spaced": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": "time,signal\n"
    + body('"{}";"{}"').replace(".", ",").replace(";", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "ragged tabs": CLEAN.replace("5,", "5\t\t").replace(",", "\t"),
    "aligned": "    time   signal\n" + body("{:8} {:10}"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quotes": '"time","signal"\n' + body('"{}","{}"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": "time,signal\n" + body("{},{},"),
    "some trailing separators": CLEAN.replace("1\n", "1,\n"),
    "bare separators": CLEAN.replace("\n3.0,", "\n,\n  \n\n3.0,") + ",\n,\n",
    "typographic minus": CLEAN.replace("-", "−"),
    "fortran": "time signal\n" + body("{:.8E} {:.8E}").replace("E", "D"),
    "title": "Run 1 of 2, 2024\n\n" + CLEAN,
    "padded title": "Sample 7,\nGain,40\nOperator,none given\n,\n" + CLEAN,
    "excel's hint": "sep=;\n" + GERMAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "long header": SETTINGS + CLEAN.replace(",", "\t"),
    "numbers in the header": "Gains\n1,2,3\n4,5,6\nDelays\n" + "7\n" * 99 + "\n" + CLEAN,
    "units": with_line(CLEAN, 1, "time,signal\nms,mV"),
    "units in words": with_line(CLEAN, 1, "time,signal\nhours,cells"),
    "units and remarks": with_line(CLEAN, 1, "time,signal\nms,mV\n,second run"),
    "groups": "Run A,\n" + CLEAN,
    "a marker below the names": with_line(CLEAN, 1, "time,signal\nBegin  data"),
    "a time stamp below": CLEAN.replace(",", " ") + "2024-01-05 10:30\n",
    "rule": "time signal\n---- ------\n" + body("{} {}"),
    "savetxt": "# time signal\n" + body(),
    "comments": CLEAN.replace("\n3.0,", "\n# lamp changed\n#2.9,1\n3.0,"),
    "a remark": CLEAN.replace("\n3.0,", ",lamp changed\n3.0,"),
    "footer": CLEAN + "End of data\nElapsed: 12.5\n",
    "totals": CLEAN + "\nMean,3.5\n",
    "longer block after": CLEAN + "\nCount rate\n" + body() * 2,
    "block right after": CLEAN + "[Second]\n" + body(),
    "wider block after": CLEAN + "\n" + body("{},{},1"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_each_form_gives_the_clean_table(text):
    table = read(text)
    assert_array_equal(table.values, ROWS)
    assert table.names == NAMES


@pytest.mark.parametrize(
    "above", ["", "Decay\n", "2024-01-05 10:30\n", "Points: 60\n", "60\n", SETTINGS]
)
@pytest.mark.parametrize("form", ["{},{}", "{}\t{}", "{} {}"])
def test_no_names(above, form):
    assert_array_equal(read(above + body(form)), ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16", "utf-16-le"])
def test_encodings(encoding):
    table = read(with_line(CLEAN, 1, "Zeit (µs),Intensität").encode(encoding))
    assert (table.names, table.units) == (("Zeit (µs)", "Intensität"), ("µs", ""))
    assert_array_equal(table, ROWS)


def test_a_given_encoding_overrides():
    text = with_line(CLEAN, 1, "время,сигнал").encode("cp1251")
    assert read(text, encoding="cp1251").names == ("время", "сигнал")
    for wrong, message in [("utf-8", "can't decode"), ("utf-9", "`encoding` must be")]:
        with pytest.raises(ValueError, match=message):
            read(text, encoding=wrong)


@pytest.mark.parametrize(
    ("header", "names", "units"),
    [
        ("time,signal\n(ms),[a.u.]", NAMES, ("ms", "a.u.")),
        ("Scan,Scan\ntime,signal\ns,", NAMES, ("s", "")),
        ("time [ms],signal/V", ("time [ms]", "signal/V"), ("ms", "V")),
        ("time（ms）,signal", ("time（ms）", "signal"), ("ms", "")),
        ("t_ms,u10", ("t_ms", "u10"), ("ms", "")),
        ("time,25", ("time", "25"), ("", "")),
        ('"time, in all",signal', ("time, in all", "signal"), ("", "")),
    ],
)
def test_names_and_units(header, names, units):
    table = read(with_line(CLEAN, 1, header))
    assert (table.names, table.units, len(table)) == (names, units, len(ROWS))


def test_names_with_spaces_above_aligned_columns():
    assert read("Time (s) Signal (V)\n" + body("{} {}")).names == ("Time (s)", "Signal (V)")
    assert read("Echo time   Net signal\n" + body("{} {}")).names == ("Echo time", "Net signal")


@pytest.mark.parametrize("delimiter", [",", "\t", ";", " "])
@pytest.mark.parametrize("line", [2, 3, 17, 33, 40, 61])
@pytest.mark.parametrize(
    "slip", ["1.2.3,4", "1,4O", "O.5,4", "1,abc", "abc,4", "1.O,2.O", "1", "1,2,3", "#REF!,#REF!"]
)
def test_a_slip_anywhere_is_an_error_with_its_line(slip, line, delimiter):
    with pytest.raises(ValueError, match=rf"line {line}\b"):
        read(with_line(CLEAN, line, slip).replace(",", delimiter))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_line(CLEAN, 30, "oops"), "line 30: the text 'oops' interrupts"),
        (with_line(CLEAN, 30, "n.d.,n.d.\nn.d.,n.d."), "line 30: the text"),
        (CLEAN + "\nl5.25,4\n", "line 63, column 1"),
        (with_line(CLEAN, 30, "time,signal"), "line 30: the text"),
        (with_line(CLEAN, 30, "\nabc,4\n"), "line 31, column 1"),
        (with_line(CLEAN, 30, "\n7.25;4\n"), "line 31"),
        (with_line(CLEAN, 2, "about 0.25,4"), "line 2, column 1"),
        (with_line(body(), 1, "O.25,4"), "line 1, column 1"),
        (CLEAN + "Total,123\n", "line 62.*put # before it"),
        (with_line(CLEAN, 9, '2,"1,234.5"'), "line 9.*thousands"),
        (with_line(GERMAN, 9, "2;1.234"), "line 9.*thousands"),
        (with_line(GERMAN, 9, "2;1\xa0234,5").replace(";", " "), "line 9.*thousands"),
        (with_line(GERMAN, 40, "2,5;1;5,5"), "line 40"),
        (with_line(GERMAN, 40, "2;1.5"), "line 40.*decimal point"),
        (with_line(CLEAN, 9, "2,(4.5)"), "line 9.*negative"),
        ("t\tv\n1\t1,234\n2\t987\n", "line 2: '1,234' may be.*decimal=','"),
        ("t;v\n1;1.234\n2;987\n", "line 2: '1.234' may be"),
        (body(rows=ROWS[:6]) + "\nData\n" + CLEAN, r"block 1 \(lines 1-6\), block 2"),
        (body("Angle {} {}") + body("{} {}"), r"block 1 \(lines 1-60\), block 2"),
        ("1\t11.220\n2\t987\n", "line 1: '11.220' may be"),
        (with_line(body(), 1, "about 1,4"), "line 1, column 1"),
        (body("A,{},{}") + "Total,457.5,1365\n", "line 61 seems to sum up"),
        (with_line(CLEAN, 30, "7.25,4\x001"), "line 30, column 2"),
        ("t,v\n0,5,2,25\n1,5,1,25\n", "line 1 has 2 names for 4 columns"),
        ("0,1\n" + body(), "line 1: '0,1' is unlike the rows"),
        ("60,2\n" + body(), "line 1: '60,2' is unlike the rows"),
        ("0,400,450\n" + body("{0},{1},{1}", np.divide(ROWS, [1, 900])), "line 1: '0,400,450'"),
        (body("{} {}") + "15.25 not measured\n", "line 61: .* may be a mistyped row"),
        (body("{} {}") + "\n15.25 not measured\n", "line 62: .* may be a mistyped row"),
        ("t\tv\n1\t6.000\n2\t5.412\n", "line 2: '6.000' may be"),
        ("", "empty"),
        ("time,signal\n", "no row of numbers"),
        (b"PK\x03\x04\x14\x00\x00\x00" + bytes(range(256)), "no readable workbook.*unpack"),
        (gzip.compress(CLEAN.encode(), mtime=0), "unpack it"),
    ],
)
def test_the_message_names_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    "row", ["l5,4", "x15.25,4", "ca. 15,4", "15.25 sec,4", "15.25,4O", "15.25"]
)
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_mistyped_last_row_after_a_blank_line_is_no_footer(row, delimiter):
    with pytest.raises(ValueError, match=r"line 63\b"):
        read(f"{CLEAN}\n{row}\n".replace(",", delimiter))


@pytest.mark.parametrize("header", ["t,1,2", "0,1,2", "1,2,3", ",0,1", ",400,450"])
def test_a_header_of_numbers(header):
    rows = [(t - 0.25, v, 2 * v) for t, v in ROWS]
    table = read(f"{header}\n" + body("{},{},{}", rows))
    assert (table.names, table.lines[0]) == (tuple(header.split(",")), 2)
    assert_array_equal(table, rows)


@pytest.mark.parametrize("start", [[1], [1, 2], [1, 1, 1], [10, 20, 30]])
def test_a_first_row_of_round_numbers_is_data(start):
    rows = np.c_[np.arange(9), np.outer(0.5 ** np.arange(9), start)]
    assert_array_equal(read(body(",".join(["{:.9g}"] * rows.shape[1]), rows)), rows)


def test_options_settle_what_is_ambiguous():
    assert read("t\tv\n1\t1,234\n2\t987\n", decimal=",")["v"].tolist() == [1.234, 987]
    text = CLEAN + "\nCount rate\n" + body("{1},{0}")
    assert read(text).notes == (
        "left out block 2 (lines 64-123); pass `block=2` to read that instead",
    )
    assert_array_equal(read(text, block=2), np.fliplr(ROWS))
    with pytest.raises(ValueError, match="no block 3"):
        read(text, block=3)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("abc,4.5\n" + body(), "line 1 was read as the columns' names"),
        (with_line(CLEAN, 2, "0.25 sec,4 volts"), "line 2 was read as the columns' names"),
        (body("A,{},{}") + "SD,4.3,160\n", "line 61 is labelled unlike the rows above"),
        (CLEAN + "\n" + body(), "starts again at line 63"),
    ],
)
def test_a_second_reading_is_noted(text, note):
    assert note in read(text).notes[0]


@pytest.mark.parametrize("missing", ["", " ", '""', "NaN", "-nan", "NA", "n/a", "#N/A"])
@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_missing_values(missing, delimiter):
    text = with_line(with_line(CLEAN, 2, f"{missing},4"), 40, f"5,{missing}")
    expected = np.array(ROWS)
    expected[[0, 38]] = [np.nan, 4], [5, np.nan]
    assert_array_equal(read(text.replace(",", delimiter)), expected)


@pytest.mark.parametrize("mark", ["<LOQ", "n.b.", "< 0.5", "-", "-999"])
@pytest.mark.parametrize("delimiter", [",", "\t", ";", " "])
def test_other_marks_of_a_missing_value(mark, delimiter):
    rows = [*ROWS[:20], (5.25, -9990), *((t, mark) for t, _ in ROWS[21:-1]), (15, f'"{mark}"')]
    table = read(body("{}" + delimiter + "{}", rows), missing=mark)
    assert_array_equal(table, rows[:21] + [(t, np.nan) for t, _ in ROWS[21:]])


def test_all_unreadable_cells_are_named_at_once():
    text = with_line(with_line(with_line(CLEAN, 5, "1,n.b."), 9, "2,<LOQ"), 41, "10,<LOQ")
    with pytest.raises(ValueError, match=r"missing='n.b.'.*: '<LOQ' \(line 9\)$"):
        read(text)
    assert np.isnan(read(text, missing=["<LOQ", "n.b."])).sum() == 3
    with pytest.raises(TypeError, match="missing must be text"):
        read(text, missing=-999)


def labelled(labels, rows=ROWS):
    return "".join(f"{label},{t},{v}\n" for label, (t, v) in zip(labels, rows, strict=False))


LABELS = {
    "numbered": [f"P{i}" for i in range(60)],
    "groups": ["wet", "dry"] * 30,
    "names": [a + b for a in "BCDFGHJKLM" for b in "aeiouy"],
    "margin": [""] * 60,
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize(
    "footer",
    ["SD,4.3,160", "AUC,15,2700", "Mittelwert,7.6,22\nMax,15,671\n\nCV,57%,700%", "均值,7,22"],
)
def test_a_labelled_table_ends_before_its_footer(labels, footer):
    table = read(f"id,time,signal\n{labelled(labels)},,\n{footer}\n")
    assert_array_equal(table.values[:, 1:], ROWS)
    assert "left out line 63" in table.notes[0]


@pytest.mark.parametrize("labels", [*list(LABELS.values())[:3], ["A"] * 57 + ["B"] * 3])
@pytest.mark.parametrize("gap", ["", "\n"])
def test_rows_that_go_on_after_a_blank_line_are_no_footer(labels, gap):
    text = labelled(labels[:57]) + "\n" + labelled(labels[57:], ROWS[57:])
    table = read("id,time,signal\n" + text.replace("\n", "\n" + gap))
    assert_array_equal(table.values[:, 1:], ROWS)
    assert not table.notes


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("summary", [np.sum, np.mean])
def test_a_summary_right_below_the_rows_is_refused_in_any_language(labels, summary):
    footer = "Yhteensä,{:.3g},{:.3g}\nSD,4.3,160\n".format(*summary(ROWS, axis=0))
    with pytest.raises(ValueError, match="line 62 seems to sum up"):
        read(f"id,time,signal\n{labelled(labels)}{footer}")


def test_a_footer_may_be_longer_than_its_table():
    text = labelled(["P1", "P2", "P3"]) + "\n" + labelled(["Mittel", "SD", "CV", "Min", "Max"])
    assert_array_equal(read(text).values[:, 1:], ROWS[:3])


def test_a_header_of_two_rows():
    table = read("Zeit;Menge;;Ort\n;Rep 1;Rep 2;\nh;mg;mg;\n" + body("{0};{1};{1};hier"))
    assert (table.names, table.units) == (("Zeit", "Rep 1", "Rep 2", "Ort"), ("h", "mg", "mg", ""))
    assert read("Title,,\n,a,b\n" + body("{0},{1},{1}")).names == ("", "a", "b")


@pytest.mark.parametrize("header", ["t,v,", "t,v,\n,a,b"])
def test_a_merged_heading_is_not_its_first_column(header):
    with pytest.raises(ValueError, match="columns 2 and 3 are all named 'v'"):
        read(f"{header}\n" + body("{0},{1},{1}"))["v"]
    assert read("t,,\n" + body("{0},{1},{1}"))["t"][0] == 0.25


@pytest.mark.parametrize("label", ["A7", "sample 1", "2024-01-05 10:30:00", '"a, b"'])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_text_columns_keep_their_place(label, delimiter):
    form = delimiter.join([label, "{}", "{}", "ok"])
    table = read(delimiter.join(["id", *NAMES, "state\n"]) + body(form))
    assert_array_equal(table.values[:, 1:3], ROWS)
    with pytest.raises(ValueError, match="column 1 'id' holds text: line 2"):
        table["id"]


def test_columns_by_name_or_number():
    table = pickle.loads(pickle.dumps(read(" Time ,t,T,v,v\n1,2,3,4,5\n\n6,7,8,9,10\n")))
    assert [table[name][0] for name in ("time ", "t", "T")] == [1, 2, 3]
    assert (table.column(5).tolist(), table.lines.tolist()) == ([5, 10], [2, 4])
    assert repr(table).startswith("Table(2 rows from lines 2-4; columns 1 'Time', 2 't'")
    for key, message in [("tim", "1 'Time', 2 't'"), (0, "no column 0"), ("v", "4 and 5")]:
        with pytest.raises(ValueError, match=message):
            table.column(key)
    with pytest.raises(TypeError, match="by name"):
        table[1]


@pytest.mark.parametrize("seed", range(20))
def test_random_tables_come_back_exactly(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([3, 40, 1500]), rng.integers(2, 7)
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, shape)
    values[:, 1:][rng.random(shape)[:, 1:] < rng.choice([0, 0.05])] = np.nan
    delimiter, mark = [",.", ";.", ";,", "\t.", "\t,"][seed % 5]
    lines = [delimiter.join(map(str, row)).replace("nan", "").replace(".", mark) for row in values]
    ends = rng.choice(["\n", "\r\n", "\n\n"], len(lines), p=[0.9, 0.09, 0.01])
    text = "".join(map(str.__add__, lines, ends))
    table = read(text)
    assert_array_equal(table, values)
    assert [text.splitlines()[number - 1] for number in table.lines] == lines


def test_commas_between_whole_numbers_are_no_decimal_commas():
    assert read("1,2\n3,4\n5,6", decimal=",").values.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_a_comma_between_semicolons_is_a_decimal_mark():
    assert read("t;v\n1,250;808,355\n2;723,664\n").values.tolist() == [
        [1.25, 808.355],
        [2, 723.664],
    ]


def test_an_index_named_like_a_comment():
    assert read("#\ttime\tsignal\n" + body("7\t{}\t{}")).names == ("#", *NAMES)


def test_a_name_too_many_is_no_sign_of_decimal_commas():
    assert read(with_line(CLEAN, 1, "time,signal,remark")).notes == ()


def test_a_remark_beside_a_missing_value():
    table = read("t,v,remark\n1,2,\n3,,lamp changed\n5,6,\n")
    assert_array_equal(table["v"], [2, np.nan, 6])


@pytest.mark.parametrize("name", SAME)
def test_stretches_are_read_as_their_lines_would_be(name, monkeypatch):
    def outcome(text):
        try:
            table = read(text)
        except ValueError as error:
            return str(error)
        return repr(table), table.values.tobytes(), table.lines.tolist()

    rng, text = np.random.default_rng(len(name)), SAME[name]
    slips = [*',;.\t "#-e\n\xa0_', "NA", "\n\n", ""]
    for _ in range(3):
        place = len(text) - rng.integers(600)
        spoilt = text[:place] + rng.choice(slips) + text[place + rng.integers(3) :]
        with monkeypatch.context() as patch:
            patch.setattr("fastest._table.pieces._like_rows", lambda *_: None)
            expected = outcome(spoilt)
        assert outcome(spoilt) == expected


def test_a_long_table_comes_back_exactly():
    values = np.random.default_rng(0).normal(size=(20_000, 2)) ** 9
    values[-4:, 1] = -0.0, 5e-324, 2.0**53 + 2, np.inf
    table = read("a;b;\n" + body("{};{};", values).replace(".", ","))
    assert table.values.tobytes() == values.tobytes()
    assert_array_equal(table.lines, np.arange(2, 20_002))


@pytest.mark.parametrize(
    ("line", "delimiter", "row"),
    [("1.5D+00 2.5d-01", " ", [1.5, 0.25]), ("1, , 2", ",", [1, np.nan, 2])],
)
def test_respelt_rows_are_read_in_one_stretch(line, delimiter, row):
    (piece,) = read_pieces(f"{line}\n" * 10, Dialect(delimiter, ".", len(row)))
    assert_array_equal(piece.values, [row] * 10)


def test_labelled_rows_with_gaps_are_no_header():
    table = read("id,t,v\nA,1,\nB,2,\nC,3,4\nD,5,6\n")
    assert_array_equal(table["t"], [1, 2, 3, 5])


def test_one_column():
    assert read("counts\n1\n2.5\n3\n")["counts"].tolist() == [1, 2.5, 3]


def test_npy(tmp_path):
    path = tmp_path / "data.npy"
    np.save(path, np.float32(ROWS))
    assert_array_equal(read_table(path).values, np.float32(ROWS), strict=True)
    np.save(path, np.array(ROWS, [("time", float), ("signal", float)]))
    assert read_table(path).names == NAMES
    for unusable in (np.ones((2, 2, 2)), np.array([None]), np.ones(3, complex)):
        np.save(path, unusable)
        with pytest.raises(ValueError, match=r"data\.npy: "):
            read_table(path)


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("fastest._table.read._MOST_BYTES", 100)
    (tmp_path / "large.csv").write_text(CLEAN)
    for source in (tmp_path / "large.csv", io.StringIO(CLEAN)):
        with pytest.raises(ValueError, match="over the limit"):
            read_table(source)


def test_it_needs_no_numba():
    program = "import sys; from fastest import read_table; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(
    ("name", "skipped", "delimiter", "names"),
    [
        ("CPMG_bunter.txt", 168, None, ("X", "Y", "Real", "Imaginary")),
        ("IR_bunter.txt", 169, None, ("X", "Y", "Real", "Imaginary")),
        ("CPMG_graphene.csv", 0, ",", ("", "")),
        ("cpmg.dps", 0, None, ("", "", "")),
        ("T1IRT2.dat", 0, ",", ("", "")),
        ("7 2021 MW002-030000_averaged.ASC", 39, None, ("", "")),
        ("Circuit1_EIS_1.z", 123, None, ("Freq(Hz)", "Ampl")),
        ("exampleData.csv", 0, ",", ("", "", "")),
        ("Lanczos1.dat", 60, None, ("y", "x")),
        ("MGH17.dat", 60, None, ("y", "x")),
        ("Atto550_DNA.txt", 10, None, ("Chan", "Data")),
        ("irf.txt", 10, None, ("Chan", "Data")),
        ("CellDensity_20.csv", 1, ",", ("Column", "Position")),
    ],
)
def test_public_files(public_file, name, skipped, delimiter, names):
    path = public_file(f"data/{name}")
    table = read_table(path)
    expected = np.genfromtxt(path, skip_header=skipped, delimiter=delimiter, encoding="latin-1")
    assert_array_equal(table, expected)
    assert (table.names[: len(names)], table.lines[0], table.notes) == (names, skipped + 1, ())


@pytest.mark.parametrize("footer", ["", "\nMean,,3\nSD,,2\n"])
def test_the_last_groups_of_wells_are_no_footer(footer):
    groups = [["A1", "A2", "A3"], ["B1", "B2", "B3"], ["C1", "C2"], ["D1"]]
    rows = "\n".join("".join(f"{well},{well[1]},2.5\n" for well in group) for group in groups)
    assert read("well,t,v\n" + rows + footer)["t"].tolist() == [1, 2, 3, 1, 2, 3, 1, 2, 1]
