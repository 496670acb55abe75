"""Files in the forms of instruments, simulators and historians read given only a channel's name."""

import struct
import sys
from datetime import datetime, timedelta, timezone
from zipfile import ZipFile

import h5py
import nptdms
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import netcdf_file, savemat

from tsfast import read_record

N = 48
K = np.arange(N)
A, B = np.random.default_rng(0).normal(20, 5, (2, N)).round(4)
START = datetime(2024, 3, 4, 22)


@pytest.fixture
def file(tmp_path):
    def write(lines, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes("\r\n".join([*lines, ""]).encode(encoding))
        return tmp_path / name

    return write


def check(path, name, step, values=B, **options):
    record = read_record(path, y=name, **options)
    assert record.dt_in("s") == pytest.approx(step, rel=1e-9)
    np.testing.assert_allclose(record.y[:, 0], values, rtol=1e-6)
    return record


def without(*rows):
    return np.where(np.isin(K, rows), np.nan, B)


def stamps(step):
    return [START + timedelta(seconds=step * k) for k in range(N)]


def labview(x, tab, mark, block, skipped=(), version=2):
    def line(*cells):
        return tab.join(f"{c:.6f}".replace(".", mark) if isinstance(c, float) else c for c in cells)

    def each(key, value):
        return line(key, value, *[""] * (x == "Multi"), value, "")

    lines = [line("LabVIEW Measurement", ""), line("Separator", "Tab" if tab == "\t" else "Comma")]
    lines += [line("Decimal_Separator", mark)] * (version == 2) + [line("X_Columns", x)]
    lines += [line("Date", "2024/05/14"), line("Time", "10:12:31"), line("***End_of_Header***", "")]
    for k in np.setdiff1d(K, skipped).astype(int).tolist():
        if k % block == 0:
            lines += [tab, line("Channels", "2"), each("Samples", "8"), each("Date", "2024/05/14")]
            lines += [each("Time", f"10:12:31{mark}25"), each("Y_Unit_Label", "°C")]
            lines += [each("X0", 7 + 0.125 * k), each("Delta_X", 0.125 if x == "No" else 0.1251)]
            second = ["X_Value"] * (x == "Multi")
            lines += [
                "***End_of_Header***",
                line("X_Value", "Dev1/a", *second, "Dev1/b", "Comment"),
            ]
        t = "" if x == "No" else 7 + 0.125 * k
        own = [7 + 0.25 * k, A[k], t] if x == "Multi" else [t, A[k]]
        lines.append(line(*own, B[k], *["valve open"] * (k % 20 == 0)))
    return lines


@pytest.mark.parametrize("x", ["No", "One", "Multi"])
@pytest.mark.parametrize("tab, mark", [("\t", "."), ("\t", ","), (",", ".")])
@pytest.mark.parametrize("block", [N, 8, 1])
def test_labview(file, x, tab, mark, block):
    path = file(labview(x, tab, mark, block, version=block), "a.lvm", "cp1252")
    assert check(path, "Dev1/b", 0.125).time_unit == "s"
    check(path, "Dev1/a", 0.25 if x == "Multi" else 0.125, A)
    lost = range(16, 24) if block < N else ()
    check(file(labview(x, tab, mark, block, lost), "a.lvm"), "Dev1/b", 0.125, without(*lost))


def test_campbell(file):
    lines = ['"TOA5","Site","CR1000","1001","Std.32","CPU:a.CR1","4711","Fast"']
    lines += ['"TIMESTAMP","RECORD","T_TMx","T(1,1)","T(2,1)","Mode"', '"TS","RN","","C","C",""']
    lines += ['"","","TMx","Smp","Smp","Smp"']
    for k, at in enumerate(stamps(0.05)):
        stamp, b = f"{at:%F %T.%f}".rstrip("0").rstrip("."), '"NAN"' if k in (0, 9) else B[k]
        lines.append(f'"{stamp}",{k + 310},"2024-03-04 10:00:0{k % 7}",{A[k]},{b},"on"')
    check(path := file(lines, "a.dat"), "T(2,1)", 0.05, without(0, 9))
    with pytest.raises(ValueError, match="'T' is missing"):
        read_record(path, y="T")


def characters(words, pad):
    return np.array([list(word.ljust(12, pad)) for word in words])


def level_4(path, matrices):
    with open(path, "wb") as out:
        for name, matrix in matrices.items():
            if text := matrix.dtype.kind == "U":
                matrix = matrix.view(np.uint32).astype(np.uint8)
            kind = {"float64": 0, "float32": 10, "int32": 20, "uint8": 50}[matrix.dtype.name] + text
            out.write(struct.pack("<5i", kind, *matrix.shape, 0, len(name) + 1))
            out.write(name.encode() + b"\0" + matrix.tobytes("F"))
    return path


@pytest.mark.parametrize("layout, pad", [("binTrans", "\0"), ("binNormal", " ")])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_modelica(tmp_path, layout, pad, dtype):
    rows = np.c_[5 + 0.02 * K, A, -B]
    rows = np.insert(rows, [0, 9, 9, N - 1], rows[[0, 9, 9, N - 1]] * [1, 0, 0], axis=0)
    matrices = {
        "name": characters(["x[2]", "Time", "J", "der(x)", "x[1]"], pad),
        "dataInfo": np.int32(
            [[2, -3, 0, 0], [0, 1, 0, 0], [1, -2, 0, 0], [2, 3, 0, 0], [2, 2, 0, 0]]
        ),
        "data_1": np.array([[5, 0.5], [6, 0.5]], dtype),
        "data_2": rows.astype(dtype),
    }
    matrices = {key: m.T.copy() if layout == "binTrans" else m for key, m in matrices.items()}
    kind = characters(["Atrajectory", "1.1", "", layout], pad)
    path = level_4(tmp_path / "res.mat", {"Aclass": kind} | matrices)
    for name, values in {"x[2]": B, "der(x)": -B, "x[1]": A, "J": np.full(N, -0.5)}.items():
        check(path, name, 0.02, values)
    old = {"names": characters(["time", "a", "b"], pad), "data": rows.astype(dtype)}
    path = level_4(path, {"Aclass": characters(["Atrajectory", "1.0", ""], pad)} | old)
    check(path, "b", 0.02, -B)


def test_openmodelica_csv(file):
    lines = ['"time","a[1,2]","der(b)",']
    for k in K:
        lines += [f"{0.1 * k},0,0,"] * {0: 1, 20: 2, N - 1: 1}.get(k, 0)
        lines += [f"{0.1 * k + 1e-10 * (k == 20)},{A[k]},{B[k]},"]
    check(file(lines), "der(b)", 0.1)
    check(file(lines), "a[1,2]", 0.1, A)


def test_tdms(tmp_path):
    scaled = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Linear"}
    scaled |= {"NI_Scale[0]_Linear_Slope": 0.5, "NI_Scale[0]_Linear_Y_Intercept": 3.0}
    with nptdms.TdmsWriter(path := tmp_path / "a.tdms") as writer:
        for part in np.split(K, 6):
            fast = nptdms.ChannelObject("Fast", "Dev1/ai0", B[part], {"wf_increment": 0.001})
            own = scaled | {"wf_increment": 0.004}
            slow = nptdms.ChannelObject("Slow", "Raw", part[:2].astype(np.int16), own)
            writer.write_segment([fast, slow])
    raw = 3 + 0.5 * K[K % 8 < 2]
    check(path, "Dev1/ai0", 0.001)
    check(path, "Raw", 0.004, raw)
    both = check(path, "Dev1/ai0", 0.001, u="Raw")
    np.testing.assert_array_equal(both.u[:, 0], raw.repeat(4))


@pytest.mark.parametrize("suffix, module", [("tdms", "nptdms"), ("parquet", "pyarrow")])
def test_a_missing_extra_is_named(file, monkeypatch, suffix, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"the extra '{suffix}'"):
        read_record(file([], f"a.{suffix}"), y="b")


@pytest.mark.parametrize("others", [0, 3])
@pytest.mark.parametrize("time", [None, "X"])
def test_rigol(file, others, time):
    lines = [f"X,{'CH1,CH2,CH3,'[: 4 * others]}CH4,Start,Increment,"]
    lines += [f"Sequence,{'Volt,' * others}Volt,-2.000000e-03,2.000000e-05"]
    lines += [f"{k + 350},{'1.0e+00,' * others}{B[k]:e}," for k in K if k != 30]
    assert check(file(lines), "CH4", 2e-5, without(30), time=time).time_unit == "s"


@pytest.mark.parametrize("step", [160e-6, 110e-6, 40e-6])
def test_tektronix(file, step):
    times = [f"{-0.144 + step * k:.3e}" for k in K]
    settings = ["Record Length,48", f"Sample Interval,{step:e}", "Trigger Point,12", ",", ","]
    settings += ["Source,CH1", "Vertical Units,V", "Vertical Scale,0.5", "Horizontal Units,s"]
    new = ["Model,TBS1072C", "", *settings, "TIME,CH1", *map("{},{}".format, times, B)]
    old = [
        f"{left},,  {t},  {b}," for left, t, b in zip(settings + [","] * N, times, B, strict=False)
    ]
    for lines in new, old:
        assert check(file(lines), "CH1", step).time_unit == "s"
        check(file(lines), "CH1", step, resample=True)


def test_rounded_times_need_no_stated_step(file):
    lines = ["TIME,CH1", *(f"{-0.144 + 160e-6 * k:.3e},{k}" for k in range(200))]
    check(file(lines), "CH1", 160e-6, range(200), resample=True)


@pytest.mark.parametrize("separator, mark", [(",", "."), (";", ",")])
def test_picolog(file, separator, mark):
    rows = [["", "Block Last (C)", "Block Ave. (C)", "Room Ave. (C)"]]
    rows += [[f"{k:02}:00:00", A[k], "" if k == 5 else B[k], A[k]] for k in K]
    rows[1:] = [[str(cell).replace(".", mark) for cell in row] for row in rows[1:]]
    path = file([separator.join(f'"{c}"' for c in row) for row in rows], encoding="utf-8-sig")
    check(path, "Block Ave. (C)", 3600, without(5))
    check(path, "Room", 3600, A)
    with pytest.raises(ValueError, match="'Block' is ambiguous"):
        read_record(path, y="Block")


@pytest.mark.parametrize("oned_as", ["row", "column"])
def test_battery_tester(tmp_path, oned_as):
    rows = np.sort(np.r_[K, 9, 9, N - 1])
    volts = np.where(np.diff(rows, append=N), B[rows], 0)
    time = (0.5 * K + np.random.default_rng(0).uniform(0, 0.003, N))[rows]
    text = np.array([f"3/4/2024 9:10:{int(t):02} AM" for t in time], object)
    fields = {"TimeStamp": text, "V": volts, "Time": time, "Spare": time * np.nan}
    savemat(path := tmp_path / "a.mat", {"meas": fields | {"n": 3, "by": "me"}}, oned_as=oned_as)
    check(path, "V", 0.5)


@pytest.mark.parametrize("by", ["DateTime", "TagName"])
@pytest.mark.parametrize("kind", ["csv", "german", "xlsx", "parquet"])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [1, 3, 2, 0]])
def test_historian(tmp_path, by, kind, order):
    rows = [(at, "FIC.OP", 1.5, "Good") for at in pd.date_range(START, periods=1200, freq="3s")]
    rows = rows if by == "TagName" and kind == "csv" else rows[:200:5]
    rows += [(at, "TI204.PV", b, "Good") for at, b in zip(stamps(60), without(7), strict=True)]
    rows += [(at, "MODE", "AUTO", "Good") for at in stamps(77)[:9] if kind != "parquet"]
    frame = pd.DataFrame(rows, columns=["DateTime", "TagName", "Value", "Quality"])
    frame.loc[frame.Value.isna() | (frame.Value == B[8]), "Quality"] = "Bad"
    frame, path = frame.sort_values(by, kind="stable").iloc[:, order], tmp_path / f"a.{kind}"
    if kind == "german":
        frame["Value"] = [str(value).replace(".", ",").replace("nan", "") for value in frame.Value]
        frame.to_csv(path, sep=";", index=False)
    else:
        getattr(frame, f"to_{kind.replace('xlsx', 'excel')}")(path, index=False)
    check(path, "TI204.PV", 60, without(7, 8))
    both = read_record(path, "FIC.OP", "TI204.PV", resample=3)
    assert (both.u == 1.5).all()
    np.testing.assert_allclose(both.y[::20, 0][:N], without(7, 8))
    with pytest.raises(ValueError, match="'TI9' is missing.*TI204.PV"):
        read_record(path, y="TI9")


@pytest.mark.parametrize(
    "index",
    [
        pd.DatetimeIndex(stamps(5)).as_unit("ms"),
        pd.DatetimeIndex(stamps(5), name="when").tz_localize("Europe/Berlin").as_unit("ns"),
        pd.to_timedelta(5 * K, unit="s"),
        pd.RangeIndex(0, 5 * N, 5, name="time"),
    ],
)
def test_parquet(tmp_path, index):
    columns = {"b": pd.array(without(3), "Float64"), "mode": pd.Categorical(["a", "b"] * 24)}
    columns |= {"on": K % 2 == 0, "gear": pd.Categorical(K % 3), "ok": [None, True] * 24}
    pd.DataFrame(columns, index).to_parquet(path := tmp_path / "a.parquet")
    check(path, "b", 5, without(3))
    check(path, "on", 5, K % 2 == 0)
    check(path, "gear", 5, K % 3)
    check(path, "ok", 5, [np.nan, 1] * 24)


@pytest.mark.parametrize(
    "names, form, step",
    [
        ("Year,Month,Day", "%Y,%m,%d", 86400),
        ("DAY,YEAR,MONTH,Min", "%d,%Y,%m,-3", 86400),
        ("second,minute,hour,day,month,year", "%S,%M,%H,%d,%m,%Y", 200),
        ("#YY,MM,DD,hh,mm", "%y,%m,%d,%H,%M", 600),
        ("Year,DOY,Hour", "%Y,%j,%H", 3600),
        ("Year,Month,Day,Time", "%Y,%m,%d,%H:%M", 1800),
        ("Date,Hour", "%Y-%m-%d,%H", 3600),
        ("Date,Time", "%m/%d/%Y,%I:%M %p", 1800),
        ("Date,Sunrise", "%Y-%m-%d,06:%d", 86400),
        ("Date", "%Y%m%d", 86400),
        ("Date", "%d/%m/%y", 86400),
        ("Date", "%y/%m/%d", 86400),
        ("Date", "%y.%m.%d", 86400),
        ("TIMESTAMP_START", "%Y%m%d%H%M", 1800),
        ("Logged", "%d-%b-%y %H.%M.%S", 1800),
    ],
)
def test_dates_in_parts(file, names, form, step):
    dates = [datetime(2024, 2, 28) + timedelta(seconds=step * k) for k in range(-9, N - 9)]
    lines = [f"{names},Gas (m3)", *(f"{dates[k]:{form}},{B[k]}" for k in K if k != 20)]
    check(file(lines), "Gas (m3)", step, without(20))


@pytest.mark.parametrize("options", [{}, {"dt": 600}, {"resample": True}])
def test_time_stamps_with_gaps(file, options):
    lines = ["Chamber 2", "", "No.\tFan\tTime Stamp\tCoil temp"]
    kept = [(k, at) for k, at in enumerate(stamps(600)) if k not in (5, 6, 7, 30)]
    for n, (k, at) in enumerate(kept):
        lines.append(f"{n}\t{A[k]}\t{at.month}/{at.day}/{at:%Y %I:%M:%S %p}\t{B[k]}")
    check(file(lines, encoding="utf-16"), "Coil temp", 600, without(5, 6, 7, 30), **options)


@pytest.mark.parametrize("hours", [(1, 2), (2, 1), (-4, -5)])
@pytest.mark.parametrize("zone", ["GMT%z", "UTC{:+03}:00", "GMT{:+}", "{1}", "GMT%z (Local Time)"])
def test_clock_changes(file, hours, zone):
    lines, names = ["Time,Indoor"], {1: "CET", 2: "CEST", -4: "EDT", -5: "EST"}
    for k, at in enumerate(stamps(600)):
        ahead = hours[k > 20]
        local = (at + timedelta(hours=ahead)).replace(tzinfo=timezone(timedelta(hours=ahead)))
        lines.append(f"{local:%a %b %d %Y %H:%M:%S {zone.format(ahead, names[ahead])}},{B[k]}")
    check(file(lines), "Indoor", 600)


@pytest.mark.parametrize("unit, step", [("seconds", 1800), ("hours", 0.5), ("days", 1 / 48)])
@pytest.mark.parametrize("name, shape", [("temp", N), ("buoy/temp", (N, 1))])
def test_packed_netcdf(tmp_path, unit, step, name, shape):
    stored = np.where(K == 3, -32767, np.where(K == 4, -999, 10 * K)).astype(np.int16)
    marks = {"_FillValue": np.int16([-32767]), "missing_value": -999, "scale_factor": [0.01]}
    expected = np.where(stored < 0, np.nan, 0.1 * K)
    with h5py.File(path := tmp_path / "a.nc", "w") as out:
        out["t0"], out[name] = 700 + step * K, stored.reshape(shape)
        out["t0"].attrs["units"] = np.bytes_(f"{unit} since 2024-01-01 00:00:00")
        out[name].attrs.update(marks | {"add_offset": [285.0]})
    assert check(path, "temp", 1800, 285 + expected).dt == 1800
    with netcdf_file(path, "w") as out:
        out.createDimension("time", N)
        time, temp = (out.createVariable(n, t, ["time"]) for n, t in [("time", "d"), ("temp", "h")])
        time[:], time.units, temp[:] = step * K, f"{unit} since 2024-01-01", stored
        for key, value in marks.items():
            setattr(temp, key, value)
    check(path, "temp", 1800, expected)


def test_matlab_objects_are_named(tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as out:
        handle = np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])
        for name, kind in {"log": "table", "s/time": "datetime", "s/b": "double"}.items():
            out[name] = B[None] if kind == "double" else handle
            out[name].attrs["MATLAB_class"] = np.bytes_(kind)
    for name, cause in {"log": "table", "speed": "table", "b": "datetime"}.items():
        with pytest.raises(ValueError, match=f"is a MATLAB {cause}"):
            read_record(path, y=name, dt=1)
    check(path, "b", 1, time=False, dt=1)


def test_matlab_cells_of_stamps(tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w") as out:
        for k, at in enumerate(stamps(2)):
            out[f"#refs#/{k}"] = np.uint16([[ord(c)] for c in str(at)])
            out[f"#refs#/{k}"].attrs["MATLAB_class"] = "char"
        out["b"], out["when"] = B, np.array([[out[f"#refs#/{k}"].ref for k in K]], h5py.ref_dtype)
        out["when"].attrs["MATLAB_class"] = "cell"
    check(path, "b", 2)


def test_opendocument(tmp_path):
    def row(*cells, repeats=1):
        return f'<table:table-row table:number-rows-repeated="{repeats}">{"".join(cells)}</table:table-row>'  # fmt: skip # noqa: E501

    def cell(kind, value, repeats=1):
        key = {"float": "value", "date": "date-value", "string": "string-value"}[kind]
        given = f'office:value-type="{kind}" office:{key}="{value}"' if value == value else ""
        return f'<table:table-cell {given} table:number-columns-repeated="{repeats}"/>'

    rows = [row(cell("string", "Trial 2")), row(*(cell("string", s) for s in ["When", "a", "b"]))]
    for at, b in zip(stamps(1800), without(3), strict=True):
        rows.append(row(cell("date", at.isoformat()), cell("float", b, repeats=2)))
    rows.append(row(cell("float", np.nan, 1024), repeats=1_048_000))
    sheets = {"Notes": row(cell("string", "b")), "Data": "".join(rows)}
    tables = "".join(f'<table:table table:name="{n}">{s}</table:table>' for n, s in sheets.items())
    with ZipFile(path := tmp_path / "a.ods", "w") as out:
        out.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        out.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        out.writestr("content.xml", f"<office:spreadsheet>{tables}</office:spreadsheet>")
    check(path, "b", 1800, without(3))


@pytest.mark.parametrize("mode, year", [(0, 1899), (1, 1904)])
def test_excel_97(tmp_path, mode, year):
    def record(kind, form, *fields):
        return struct.pack(f"<HH{form}", kind, struct.calcsize(f"<{form}"), *fields)

    def label(row, i, text):
        return record(0x204, f"4HB{len(text)}s", row, i, 0, len(text), 0, text.encode())

    def book(offset):
        styles = b"".join(record(0xE0, "10H", 0, form, *[0] * 8) for form in (0, 22))
        sheet = record(0x85, "IHBB4s", offset, 0, 4, 0, b"Data")
        return (
            record(0x809, "4H2I", 0x600, 5, 0, 0, 0, 0) + record(0x22, "H", mode) + styles + sheet
        )

    end = record(0xA, "")
    stream = book(len(book(0)) + 4) + end + record(0x809, "4H2I", 0x600, 16, 0, 0, 0, 0)
    stream += label(0, 0, "Oven test") + label(2, 0, "Logged") + label(2, 1, "b")
    for k, at in enumerate(stamps(600)):
        days = (at - (datetime(year, 1, 1) if mode else datetime(year, 12, 30))) / timedelta(1)
        stream += record(0x203, "3Hd", k + 3, 0, 1, days)
        stream += record(0x203, "3Hd", k + 3, 1, 0, B[k]) * (k != 3)
    # The compound file: a header, the table of sectors, the directory and eight sectors of stream.
    head = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(16) + struct.pack("<5H6x", 62, 3, 65534, 9, 6)
    head += struct.pack("<118i", 0, 1, 1, 0, 4096, -2, 0, -2, 0, 0, *[-1] * 108)
    table = struct.pack("<128i", -3, -2, *range(3, 10), -2, *[-1] * 118)
    entries = b"".join(
        struct.pack("<64sHBB3i36xiQ", name.encode("utf-16-le"), 2 * len(name) + 2, *rest)
        for name, *rest in [
            ("Root Entry", 5, 1, -1, -1, 1, -2, 0),
            ("Workbook", 2, 1, -1, -1, -1, 2, 4096),
        ]  # fmt: skip # noqa: E501
    )
    whole = head + table + entries.ljust(512, b"\0") + (stream + end).ljust(4096, b"\0")
    (path := tmp_path / "a.xls").write_bytes(whole)
    check(path, "b", 600, without(3))


def test_a_stated_rate_and_a_text_file_called_xls(file):
    check(file(["Sample rate: 2 kHz", "a\tb", *map("{}\t{}".format, A, B)], "a.xls"), "b", 0.0005)


@pytest.mark.parametrize("form", ["{0},{1},{2}", "{1},{0},{2}", "A,{1},{0},{2}"])
def test_tags_that_are_numbers(file, form):
    rows = [
        form.format(at, *tag)
        for at, b in zip(stamps(5), B, strict=True)
        for tag in [(101, b), (7, 0)]
    ]
    check(file([form.format("Time", "Sensor ID", "Reading"), *rows]), "101", 5)


def test_a_workbooks_dates_times_and_durations(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Date", "Time", "Elapsed", "b"]] + [
        [at.date(), at.time(), at - START, b] for at, b in zip(stamps(3600), B, strict=True)
    ]:
        book.active.append(row)
    book.save(path := tmp_path / "a.xlsx")
    for time in None, ["Date", "Time"], "Elapsed":
        check(path, "b", 3600, time=time)


def test_a_matlab_5_object_is_named(tmp_path):
    def element(kind, data):
        return struct.pack("<2I", kind, len(data)) + data + bytes(-len(data) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("<2I", kind, 0)) + b"".join(parts))

    handle = element(5, struct.pack("<2i", 6, 1)), element(1, b""), element(6, bytes(24))
    table = matrix(17, *(element(1, s) for s in (b"log", b"MCOS", b"table")), matrix(13, *handle))
    savemat(path := tmp_path / "a.mat", {"b": B})
    path.write_bytes(path.read_bytes() + table)
    check(path, "b", 1, dt=1)
    with pytest.raises(ValueError, match="'log' is a MATLAB table"):
        read_record(path, y="speed", dt=1)
