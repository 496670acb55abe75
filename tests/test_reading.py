"""Files as people save them give the clean record, or an error with the place and the cause."""

import re
from datetime import datetime, timedelta
from zipfile import ZipFile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from tsfast import Record, read_record

N = 30
TIME = np.arange(N) * 0.25
U, X = np.round(3 * np.sin(TIME), 4), np.round(1200 + 7.3 * np.cos(TIME), 4)
ROWS = np.c_[TIME, U, X].tolist()
BODY = [",".join(map(str, row)) for row in ROWS]
CLEAN = "\n".join(["time,force,x", *BODY]) + "\n"
START = datetime(2024, 3, 12, 23, 59, 58)


def write(tmp_path, text, encoding="utf-8"):
    (tmp_path / "run.csv").write_bytes(text.encode(encoding))
    return tmp_path / "run.csv"


def check(path, time="time", x="x", **options):
    record = read_record(path, ["force"], {"x": x}, time, **options)
    np.testing.assert_allclose(np.c_[record.u, record.y], np.c_[U, X], rtol=1e-14)
    assert (record.dt, record.u_names, record.y_names) == (0.25, ("force",), ("x",))


def with_stamps(form, header="time"):
    stamps = [form(START + timedelta(seconds=t)) for t in TIME]
    return "\n".join([f"{header};force;x", *map("{};{};{}".format, stamps, U, X)])


def with_line(number, line):
    lines = CLEAN.splitlines()
    lines[number - 1 : number] = [] if line is None else [line]
    return "\n".join(lines)


TEXTS = {
    "clean": CLEAN,
    "german": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces": "# " + CLEAN.replace(",", "   "),
    "numpy header": "# " + CLEAN,
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "quoted decimal commas": '"'
    + CLEAN.replace(",", '"|"').replace("\n", '"\n"')[:-1].replace(".", ",").replace("|", ","),
    "thousands": CLEAN.replace(",", ";")
    .replace(".", ",")
    .replace(";1", ";1.")
    .replace(";1.,", ";1,"),
    "case and units": CLEAN.replace("time,force,x", "Time [s],FORCE (N),X/m"),
    "units row": CLEAN.replace("x\n", "x\ns,N,m\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",,\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": 'sep=,\nBench 4, 12" rig\nChannels:,time,force,x\nDate,2024-03-12\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n1.0,", "\n\n,,\n  \n1.0,") + ",,\n\n",
    "comments": CLEAN.replace("\n1.0,", "\n# paused, see notes, p. 2, top\n1.0,") + "End of log\n",
    "totals": CLEAN + "Total,1,2\n",
    "text columns": "\n".join(["id,time,force,x,note", *(f'a,{b},"ok, fine"' for b in BODY)]),
    "minus sign": CLEAN.replace("-", "−"),
    "iso": with_stamps(lambda t: t.isoformat() + "Z"),
    "day first": with_stamps(lambda t: f"{t:%d/%m/%Y %H:%M:%S.%f}"),
    "month first": with_stamps(lambda t: f"{t.month}/{t.day}/{t:%y %I:%M:%S.%f %p}"),
    "dotted": with_stamps(lambda t: f"{t:%d.%m.%Y %H:%M:%S,%f}"),
    "month name": with_stamps(lambda t: f"{t:%d-%b-%Y %H:%M:%S.%f}"),
    "clock past midnight": with_stamps(lambda t: f"{t:%H:%M:%S.%f}"),
    "date and clock": with_stamps(lambda t: f"{t:%Y-%m-%d;%H:%M:%S.%f}", "Date;Time"),
    "newest first": "\n".join(["time,force,x", *BODY[::-1]]),
    "a row twice": with_line(8, "1.5,0,0\n" + BODY[6]),
    "header again": with_line(8, "Page 2\n\ntime,force,x\n" + BODY[6]),
    "wrapped names": CLEAN.replace("time,force,x", 'time,"force\n[N]","x\n[m]"'),
    "spaces and units": CLEAN.replace(",", " ").replace("time force x", "time [s] force [N] x [m]"),
    "a long preamble": "Channel,force,x\n" + "Gain,2,3\n" * 20 + "note\n" * 950 + CLEAN,
    "a summary": CLEAN + "\nStatistics,force,x\nMittel,1,2\nStreuung,3,4\n",
    "a late comment": CLEAN.replace("\n7.0,", "\n" * 99 + "# a,b,c,d,e,f,g\n7.0,"),
    "a unit that is a name": CLEAN.replace("x\n", "x\ns,force,x\n"),
    "spaced signs": CLEAN.replace(",1", ",+ 1"),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "unit after a comma": CLEAN.replace("x", '"x, °F (S/N: 10)"'),
    "compact": with_stamps(lambda t: f"{t:%Y%m%dT%H%M%S.%f}"),
    "ctime": with_stamps(lambda t: f"{t:%a %b %d %H:%M:%S.%f CET %Y}"),
    "year first": with_stamps(lambda t: f"{t:%y/%m/%d %H:%M:%S.%f}"),
    "japanese": with_stamps(lambda t: f"{t:%Y}年{t.month}月{t.day}日 {t:%H:%M:%S.%f}"),
    "minutes past the hour": with_stamps(lambda t: f"{t:%M:%S.%f}"),
    "other names": with_stamps(lambda t: f"{t:%d.%m.%Y;%H:%M:%S.%f}", "Päivä;time"),
    "epoch": with_stamps(lambda t: 1.7e9 + (t - START).total_seconds()),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_variants_give_the_clean_record(tmp_path, name):
    path = write(tmp_path, TEXTS[name])
    check(path)
    check(path, time=None)


@pytest.mark.parametrize(
    "label, encoding",
    [("Länge °é µm", e) for e in ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]]
    + [("otáčky", "cp1250"), ("угол", "cp1251"), ("угол", "utf-8"), ("温度", "cp932")],
)
def test_encodings(tmp_path, label, encoding):
    check(write(tmp_path, CLEAN.replace("x", label), encoding), x=label)


FAULTS = {
    "reversal": (with_line(8, "0.3,1,1"), "line 8: time goes backwards"),
    "text": (with_line(8, "1.5,1,err"), "line 8, column 'x': the text 'err'"),
    "blank input": (with_line(8, "1.5,,1"), "line 8, column 'force': an input cannot be blank"),
    "blank time": (with_line(8, ",1,1"), "line 8: the time .* is blank"),
    "infinite": (with_line(8, "1.5,1,inf"), "line 8, column 'x'"),
    "shifted": (with_line(8, "1.5,1,2,3"), "line 8 does not have the 3 fields"),
    "short": (with_line(8, "1.5,1").replace(",", " "), "line 8 does not have the 3 fields"),
    "missing": (CLEAN.replace("x", "z"), r"'x' is missing; there are \['time', 'force', 'z'\]"),
    "doubled": ("time,force,x,x\n0,1,2,3\n", "'x' is ambiguous"),
    "no header": ("\n".join(BODY), "header="),
    "header alone": ("time,force,x\n", "no values"),
    "empty": ("", "empty"),
    "day or month": ("time,force,x\n01/02/2024,1,1\n02/02/2024,1,1\n", "line 3.*day against month"),
    "no such date": ("time,force,x\n2024-02-29,1,1\n2024-02-30,1,1\n", "line 3: '2024-02-30'"),
    "hours or minutes": ("time,force,x\n10:00,1,1\n10:01,1,1\n", "time_format="),
    "thousands or decimals": ("time\tforce\tx\n0\t1\t1,200\n1\t1\t1,300\n", "line 2.*decimal="),
    "year or day": (
        "time,force,x\n24/03/01,1,1\n24/03/02,1,1\n",
        "line 3.*order with time_format=",
    ),
    "year or day, dotted": (
        "time,force,x\n24.03.01,1,1\n24.03.02,1,1\n",
        "order with time_format=",
    ),
    "unknown zone": ("time,force,x\n2024-03-31 00:50 GMT,1,1\n2024-03-31 02:00 IST,1,1\n", "zone"),
    "autumn": (
        "time,force,x\n" + "2024-10-27 02:00,1,1\n2024-10-27 02:50,1,1\n" * 2,
        "summer time",
    ),
    "another header": (CLEAN + "time,x,force\n9,1,1\n", "line 32: another header"),
    "first value": (with_line(2, "0,err,err"), "line 2, column 'force': the text 'err'"),
    "last time": (with_line(31, "7.2S,1,1"), "line 31, column 'time'"),
    "first time": (with_line(2, "inf,1,1"), "line 2: the time is not a finite"),
    "digits of a clock": (
        with_stamps(lambda t: f"{120058 + (t - START).total_seconds() + 40 * (t.hour == 0)}"),
        "line 10.*colons",
    ),
    "coarse stamps": (with_stamps(lambda t: f"{t:%F %T}"), "time repeats.*dt="),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_are_named_with_file_and_place(tmp_path, name):
    text, message = FAULTS[name]
    with pytest.raises(ValueError, match=f"run.csv: .*{message}"):
        read_record(write(tmp_path, text), "force", "x", "time")


def test_options_settle_what_the_file_leaves_open(tmp_path):
    def read(name, **options):
        return read_record(write(tmp_path, FAULTS[name][0]), "force", "x", "time", **options)

    assert read("day or month", dayfirst=True).dt == 86400
    assert read("hours or minutes", time_format="%H:%M").dt == 60
    assert read("thousands or decimals", decimal=".").y[0, 0] == 1200
    assert read("thousands or decimals", decimal=",").y[0, 0] == 1.2
    assert read("blank input", resample=True).u[6, 0] == pytest.approx((U[5] + U[7]) / 2)
    assert read("year or day", time_format="%y/%m/%d").dt == 86400
    check(write(tmp_path, FAULTS["coarse stamps"][0]), dt=0.25)
    check(write(tmp_path, FAULTS["no header"][0]), header=["time", "force", "x"])


def test_a_given_dt_does_not_hide_a_gap_or_another_sample_time(tmp_path):
    path = write(tmp_path, with_line(8, None))
    with pytest.warns(UserWarning, match="1 rows are absent.*interpolated"):
        record = read_record(path, "force", "x", dt=0.25)
    assert np.isnan(record.y[6, 0]) and record.u[6, 0] == pytest.approx((U[5] + U[7]) / 2)
    assert len(read_record(path, "force", "x", time=False, dt=0.25)) == N - 1
    with pytest.raises(ValueError, match="sample time is 0.25, but dt=0.5"):
        read_record(write(tmp_path, CLEAN), "force", "x", "time", dt=0.5)


def test_resampling_keeps_the_time_axis(tmp_path):
    record = read_record(write(tmp_path, with_line(8, None)), "force", "x", resample=True)
    np.testing.assert_allclose(record.y[:, 0], np.where(np.arange(N) == 6, np.nan, X))
    finer = read_record(write(tmp_path, CLEAN), "force", "x", resample=0.125)
    np.testing.assert_allclose(finer.y[1::2, 0], (X[1:] + X[:-1]) / 2)
    with pytest.raises(ValueError, match="rows; expected from 2 to"):
        read_record(write(tmp_path, CLEAN), "force", "x", resample=1e-12)


@pytest.mark.parametrize("blank", ["", " ", "NaN", "#N/A", "-"])
@pytest.mark.parametrize("row", [0, 6, N - 1])
def test_a_blank_measurement_is_nan(tmp_path, blank, row):
    path = write(tmp_path, with_line(row + 2, f"{TIME[row]},{U[row]},{blank}"))
    expected = np.where(np.arange(N) == row, np.nan, X)
    np.testing.assert_allclose(read_record(path, "force", "x").y[:, 0], expected)
    np.testing.assert_allclose(read_record(path, y="x", time=False, dt=1).y[:, 0], expected)


def test_an_empty_row_without_a_clock_is_not_guessed(tmp_path):
    path = write(tmp_path, "x\n1,5\n\n2,5\n")
    with pytest.raises(ValueError, match="line 3 is empty"):
        read_record(path, y="x", dt=1)
    assert read_record(path, y="x", dt=1, empty_rows="skip").y.tolist() == [[1.5], [2.5]]
    assert np.isnan(read_record(path, y="x", dt=1, empty_rows="missing").y[1, 0])
    assert len(read_record(write(tmp_path, "x,v\n1,2\n\n3,4\n"), y=["x", "v"], dt=1)) == 2


def test_late_text_is_found_beyond_the_first_piece(tmp_path):
    header, row = "x" + ",c" * 499, "1" + ",0" * 499
    path = write(tmp_path, "\n".join([header, *[row] * 4100, "1O" + row[1:]]))
    with pytest.raises(ValueError, match="line 4102, column 'x': the text '1O'"):
        read_record(path, y="x", dt=1)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    dt=st.sampled_from([1e-4, 0.005, 0.02, 4.0, 900.0]),
    jitter=st.floats(0, 0.2),
    lost=st.integers(1, 198),
    seed=st.integers(0, 99),
)
def test_jitter_is_averaged_out_and_a_lost_row_is_not(tmp_path_factory, dt, jitter, lost, seed):
    path = tmp_path_factory.getbasetemp() / "jitter.csv"
    time = dt * (50 + np.arange(200) + np.random.default_rng(seed).uniform(-jitter, jitter, 200))
    frame = pd.DataFrame({"t": time, "x": np.arange(200.0)})
    frame.to_csv(path)
    assert read_record(path, y="x").dt == dt
    frame.drop(lost).to_csv(path)
    record = read_record(path, y="x")
    assert record.dt == dt and np.flatnonzero(np.isnan(record.y)).tolist() == [lost]


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the run"])
    sheet = book.create_sheet("Log")
    for row in [[], ["Bench 4"], [None, " Time", "Force", "X", "Note"], []]:
        sheet.append(row)
    for t, u, x in ROWS:
        typed = str(x).replace(".", ",") if t == 1 else x
        sheet.append([None, START + timedelta(seconds=t), u, typed, "ok"])
    book.save(path := tmp_path / "run.xlsx")
    check(path)
    book.copy_worksheet(sheet)["D7"] = "broken"
    book.save(path)
    with pytest.raises(ValueError, match="choose with sheet="):
        check(path)
    check(path, sheet="Log")
    with pytest.raises(ValueError, match="sheet 'Log Copy', row 7, column 'X'"):
        check(path, sheet="Log Copy")


@pytest.mark.parametrize("column", "AC")
@pytest.mark.parametrize("stored", ["<v />", "<v>0</v>"])
def test_formulas_without_a_stored_value_are_named(tmp_path, column, stored):
    book = openpyxl.Workbook()
    for row in [["time", "force", "x", "twice"], *([*row, "=2*B2"] for row in ROWS)]:
        book.active.append(row)
    book.save(path := tmp_path / "run.xlsx")
    check(path, time=None)  # formulas in other columns do no harm
    for row in range(3, N + 2):
        book.active[f"{column}{row}"] = f"={column}{row - 1}+0.25"
    book.save(path)
    with ZipFile(path) as old, ZipFile(path := tmp_path / "new.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", stored.encode(), old.read(name)))
    with pytest.raises(ValueError, match="row 3.*a formula has no stored value"):
        check(path, time=None)


def test_hdf5(tmp_path):
    stamps = [(START + timedelta(seconds=t)).isoformat() for t in TIME]
    layouts = [
        {"force": U, "x": X, "dt": 0.25},
        {"run/Force": U[:, None], "run/X": X[None], "run/time": stamps},
        {"log": np.rec.fromarrays([TIME, U, X], names="t,force,x")},
    ]
    for layout in layouts:
        with h5py.File(path := tmp_path / "run.h5", "w") as file:
            file.update(layout)
        check(path, time=None)
    with h5py.File(path, "w") as file:
        file.update({"force": U, "x": X[1:]})
    with pytest.raises(ValueError, match="run.h5: the channels differ in length"):
        check(path, time=None)


def test_matlab(tmp_path):
    path = tmp_path / "run.mat"
    savemat(path, {"force": U, "x": X[:, None], "Ts": 0.25, "who": "bench 4"})
    check(path, time=None)
    savemat(path, {"log": {"time": TIME, "force": U, "y": np.c_[U, X]}})
    check(path, x="y[1]")


@pytest.mark.parametrize("suffix", ".h5 .mat .xlsx .xls .ods .tdms .parquet .csv".split())
def test_a_broken_file_is_refused_by_name(tmp_path, suffix):
    (path := tmp_path / f"run{suffix}").write_bytes(np.random.default_rng(0).bytes(999))
    with pytest.raises(ValueError, match=f"run{suffix}: "):
        check(path)


def test_records_from_frames_and_masked_arrays():
    record = Record(pd.DataFrame({"force": U}), np.ma.masked_greater(X, 1207), dt=0.25)
    assert record.u_names == ("force",)
    np.testing.assert_array_equal(np.isnan(record.y[:, 0]), X > 1207)


@pytest.mark.parametrize("label", ["time_ms", "t [ms]", "Time (milliseconds)", "time in ms"])
def test_the_unit_of_the_time_column_is_kept(tmp_path, label):
    path = write(tmp_path, CLEAN.replace("time", label))
    record = read_record(path, "force", "x", label)
    assert record.dt_in("s") == pytest.approx(0.25e-3)
    with pytest.raises(ValueError, match="cannot be converted to the time_unit 'years'"):
        record.dt_in("years")
    for dt in (0.25, 0.25e-3):
        assert read_record(path, "force", "x", dt=dt).dt_in("s") == pytest.approx(0.25e-3)
    with pytest.raises(ValueError, match="the file's unit"):
        read_record(path, "force", "x", label, dt=0.1)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([0, 1, 2, 3, 9], name="time_s"),
        pd.Index([0, 1, 2, 3, 9], name="Laufzeit (s)"),
        pd.to_datetime([0, 1, 2, 3, 9], unit="s").rename("Aikaleima"),
        pd.Index([0, 1, 2, 3, 9], name="Elapsed Time (s)"),
        pd.to_datetime([0, 1, 2, 3, 9], unit="s"),
        pd.to_timedelta([0, 1, 2, 3, 9], unit="s"),
    ],
)
def test_a_gap_is_found_in_a_time_column_that_was_not_named(tmp_path, index):
    frame = pd.DataFrame({"x": range(5)}, index)
    assert read_record(write(tmp_path, frame.iloc[:4].to_csv()), y="x").dt_in("s") == 1
    assert len(read_record(write(tmp_path, frame.to_csv()), y="x", dt=1)) == 10


def test_a_label_among_the_data_is_no_row_of_totals(tmp_path):
    rows = [f"{'max' if k % 10 > 4 else 'idle'},{k}" for k in range(30)]
    assert len(read_record(write(tmp_path, "\n".join(["mode,x", *rows])), y="x", dt=1)) == 30


@pytest.mark.parametrize("step", [0.01, 0.0125, 0.0333])
def test_a_longer_step_averages(tmp_path, step):
    t = np.arange(3001) / 1000
    signal = 2 * t + np.sin(2 * np.pi * t * 1.01 / step + 1)
    path = write(tmp_path, pd.DataFrame({"t": t, "u": signal, "x": signal}).to_csv())
    record = read_record(path, "u", "x", resample=step)
    for values in record.u, record.y:
        np.testing.assert_allclose(values[:, 0], 2 * record.time, atol=0.04)


def test_a_slow_channel_among_fast_ones_is_averaged_too():
    slow = np.where(np.arange(1001) % 10, np.nan, np.cos(np.pi * np.arange(1001) / 10))
    assert abs(Record(y=slow, dt=1).resample(100).y).max() < 1e-9


@pytest.mark.parametrize(
    "times",
    [
        [0, 1, 3, 7, 14, 28],
        np.cumsum([2, 2, 3] * 4 + [2, 3] * 8),
        [0, 1, 2, 3, 4, 4.6],  # a solver's stop time
        [*range(20), 19.5, *range(20, 40)],  # an event between two grid points
        [*range(30), *np.arange(30) + 33.4],  # a restart off the beat
        [*range(30), *range(10**9, 10**9 + 30)],
        np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, 300)) // 0.001,
        [0, *np.logspace(-12, 6, 40)],
    ],
)
def test_an_uneven_log_keeps_its_times(tmp_path, times):
    path = write(tmp_path, "\n".join(["time,x", *(f"{t},{k}" for k, t in enumerate(times))]))
    record = read_record(path, y="x")
    np.testing.assert_allclose(record.t, np.subtract(times, times[0]))
    assert record.y[:, 0].tolist() == list(range(len(times)))
    with pytest.raises(ValueError, match="uneven.*Leave it out"):
        read_record(path, y="x", time="time", dt=0.7)


def test_a_gap_in_a_column_of_unknown_meaning_is_kept_or_named(tmp_path):
    def log(step):
        return write(tmp_path, "\n".join(["x,n", *(f"7,{step * k}" for k in [0, 1, 2, 3, 4, 9])]))

    assert len(read_record(log(1), y="x", dt=0.5)) == 10
    with pytest.raises(ValueError, match="no time base.*is it 'n'"):
        read_record(log(0.5), y="x")
    with pytest.raises(ValueError, match="line 7: a gap in the even steps of 'n'"):
        read_record(log(0.5), y="x", dt=0.5)
    assert read_record(log(0.5), y="x", time="n").time[-1] == 4.5


def test_a_coarser_grid_keeps_lone_measurements(tmp_path):
    rows = [f"{k},{k},{k if k in (17, 62) else ''}" for k in range(100)]
    path = write(tmp_path, "\n".join(["time,online,lab", *rows]))
    lab = read_record(path, y=["online", "lab"], resample=10).y[:, 1]
    assert np.flatnonzero(~np.isnan(lab)).tolist() == [2, 6]
    np.testing.assert_allclose(lab[[2, 6]], [17, 62], atol=3)


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_names_never_swap_named_columns(table):
    columns = table({"a": [1.0], "b": [2.0]})
    assert Record(y=columns, y_names=["b", "a"], dt=1).y.tolist() == [[2, 1]]
    assert Record(y=columns, y_names=["a", "c"], dt=1).y.tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="unknown name .a.; expected any of ..b., .c.."):
        Record(y=columns, y_names=["b", "c"], dt=1)


def test_rows_of_events_do_not_make_a_log_uneven(tmp_path):
    assert read_record(write(tmp_path, CLEAN + "7.3,,\n"), y="x").dt == 0.25


def test_a_spreadsheets_serial_dates_are_days(tmp_path):
    rows = [f"{45365 + k / 8640:.10f},{k}" for k in range(30)]
    record = read_record(write(tmp_path, "\n".join(["Timestamp,x", *rows])), y="x")
    assert record.dt_in("s") == pytest.approx(10)


@pytest.mark.parametrize("row", ["-,-", "  ", "[m],[m/s]"])
def test_units_and_spacers_are_no_samples_without_a_clock(tmp_path, row):
    assert len(read_record(write(tmp_path, f"x,v\n{row}\n1,2\n  \n3,4"), y=["x", "v"], dt=1)) == 2
