"""Tests of count sheets on the default roads, whose edges are in0 to in3 and out0 to out3."""

import copy
from collections import Counter

import numpy as np
import pytest

from sim_bridge.dynamics.vehicle_types import CLASS_DEFAULTS
from sim_bridge.errors import InputError
from sim_bridge.roads.layout import Layout
from sim_bridge.traffic.counts import reader, rows
from sim_bridge.traffic.schedule import Stream
from tests.networks import build_network, make_star_parts
from tests.support import load_flagship

MOVEMENT_ROWS_SHEET = """\
from,to,count,begin,end
north,south,150,7:00,7:15
north,east,22.5,7:00,7:15
west,east,30,7:15,7:30
"""
MOVEMENT_ROWS_PERIODS = [
    (900, {("north", "south"): 600, ("north", "east"): 90}),
    (900, {("west", "east"): 120}),
]
MOVEMENT_COLUMNS_SHEET = """\
Counts at a made-up crossing,
DATE,TIME,INTID,NBL,NBT,NBR,SBL,SBT,SBR,EBL,EBT,EBR,WBL,WBT,WBR
3/4/2026,0700,1,12,80,9,14,75,11,6,40,8,7,44,5
3/4/2026,0715,1,15,92,10,12,81,13,9,47,6,8,51,7
"""
MULTI_SITE_SHEET = """\
Town,Site,Date,Time,NBT
Ayr,007,3/4/2026,7:00-8:00,10
Ayr,007,3/5/2026,7:00-8:00,20
Ayr,Mill Road,3/4/2026,7:00-8:00,30
Ayr,Mill Road,4/3/2026,7:00-8:00,40
"""


@pytest.fixture(scope="module")
def scenario():
    return load_flagship().scenario


@pytest.fixture(scope="module")
def default_layout(scenario):
    return Layout(scenario, scenario)


@pytest.fixture
def load_sheet(tmp_path, scenario, default_layout):
    def load_from_text(text, layout=default_layout, **junction_settings):
        """Return the demand of a count sheet with the content `text`."""
        file = tmp_path / "counts.csv"
        file.write_bytes(text.encode())
        layout = copy.copy(layout)
        layout.settings = layout.settings.model_copy(update=junction_settings)
        return reader.load_count_demand(file, layout, scenario)

    return load_from_text


def list_periods(demand):
    """Return each period's duration in seconds, and its rates in veh/h by (entry, exit)."""
    arms = demand._layout.arms
    paths = demand._layout.paths
    periods = []
    for period in demand._periods:
        rates_vph = Counter()
        for index in np.flatnonzero(period.probabilities):
            path = paths[index % len(paths)]
            movement = arms[path.entry].name, arms[path.exit].name
            rates_vph[movement] += period.probabilities[index] * period.rate_vph
        rounded_vph = {movement: round(rate, 6) for movement, rate in rates_vph.items()}
        periods.append((period.duration_s, rounded_vph))
    return periods


def assert_constant_rate(demand, expected_vph):
    assert demand.get_rate_range_vph() == pytest.approx((expected_vph, expected_vph))


def test_each_episode_samples_rates_of_one_period(load_sheet):
    demand = load_sheet(MOVEMENT_ROWS_SHEET)
    assert demand.get_rate_range_vph() == (120, 690)
    schedules = [demand.generate_schedule(0, Stream.TRAINING, number) for number in range(300)]
    trip_counts = Counter(
        (trip.entry, trip.exit) for schedule in schedules for trip in schedule.to_trips()
    )
    # 300 episodes of 120 s last 10 hours, and each of the two periods gets half of them.
    expected = {("north", "south"): 3000, ("north", "east"): 450, ("west", "east"): 600}
    assert trip_counts == pytest.approx(expected, rel=0.2)
    assert all(len(set(schedule.entry)) <= 1 for schedule in schedules)


# Each sheet encodes `MOVEMENT_ROWS_PERIODS` in a different format.
EQUIVALENT_SHEETS = {
    "canonical": MOVEMENT_ROWS_SHEET,
    "byte-order mark and CRLF": "\ufeff" + MOVEMENT_ROWS_SHEET.replace("\n", "\r\n"),
    "European, with a title and a total": "Counts at the mill;;\n\n"
    + MOVEMENT_ROWS_SHEET.upper().replace(",", ";").replace(".", ",")
    + ";;\nTotal;;202,5\n",
    "tabs and seconds": "from\tto\tcount\tbegin\tend\nin0\tout2\t150\t25200\t26100\n"
    "in0\tout1\t22.5\t25200\t26100\nin3\tout1\t30\t26100\t27000\n",
    "turn columns": "Start time,End time,Approach,Left,Through,Right\n"
    "7:00,7:15,SB,22.5,150,0\n7:15,7:30:00 AM,Eastbound,,30,\n",
    "twelve-hour clock": "Time,Approach,Left Turn,Thru,Note\n12:30-12:45,N,22.5,150,Total\n"
    "12:45-1:00,W,0,30,\n",
    "hourly rates": "from,turn,veh/h,begin,end\nN,straight,600,0,900\nN,left,90,0,900\n"
    "W,T,120,900,1800\n",
    "units in the header": "Time,SBL (veh/h),SBT (vph),EBT (veh)\n7:00,90,600,0\n7:15,0,0,30\n",
    "a row of units": "Time,SBL,SBT,EBT\nhh:mm,veh/h,veh/h,veh\n7:00,90,600,0\n7:15,0,0,30\n",
    "movement labels": "start,movement,volume\n7:00,SBT,150\n7:00,SB Left,22.5\n7:15,EBT,30\n",
    "merged cells": "Time,Direction,L,T\n7:00-7:15,SB,22.5,150\n,EB,0,0\n7:15-7:30,SB,0,0\n"
    ",EB,0,30\n",
    "row index and remarks": ",from,to,count,period,Weather\n0,north,south,150,7:00,dry\n"
    '# Checked, twice\n1,north,east,22.5,7:00,"wet,\nthen dry"\n2,west,east,30,7:15,\x0cdry\n'
    "Source: survey 12\n",
    "From and To as times": "From,To,Southbound Left,SB_Thru,West Straight\n"
    "7:00,7:15,22.5,150,0\n7:15,7:30,0,0,30\n",
    "end times": "Time ending,SBL,SBT,EBT\n23:45,22.5,150,0\n0:00,0,0,30\n",
    "time in the date": "Date,SBL,SBT,EBT\n2026-03-04 07:00,22.5,150,0\n2026-03-04 07:15,0,0,30\n",
    "signal controller export": "Turning Movement Count,\n15 Minute Counts,\n"
    'DATE,TIME,INTID,SBL,SBT,SBU,EBT\n03/04/2026,="0700",1,22.5,150,*,0,\n'
    '3/4/26,="0715",1,0,0,*,30,\n',
    "totals and pedestrians": "Time,SBL,SBT,SBU,SB Peds,SB Total,EBT,Bikes,Int. Total\n"
    "7:00,22.5,150,0,9,172.5,0,3,172.5\n7:15,0,0,0,9,0,30,3,30\n"
    'Hourly Total,22.5,150,0,,,30,,"1,200"\n'
    "PHF,.25,.25,,,,.25,,\n",
    "two header rows": "Time,Southbound,,,,Eastbound,,Pedestrians,,Total\n"
    ",Left,Thru,Peds,App. Total,Thru,Right,North,Left,\n7:00,22.5,150,4,172.5,0,0,1,2,172.5\n"
    "Time,Southbound,,,,Eastbound,,Pedestrians,,Total\n"
    ",Left,Thru,Peds,App. Total,Thru,Right,North,Left,\n7:15,0,0,0,0,30,0,1,2,30\n",
    "street names": ',"South Main St\nFrom North",,"North Ave\nFrom West"\n'
    "Start Time,Thru,Left,Thru\n07:00 AM,150,22.5,0\n07:15 AM,0,0,30\n",
    "three header rows and a footer": "Direction,Southbound,,Eastbound\nStreet,Main St,,Mill Rd\n"
    "Start Time,Thru,Left,Thru\n2026-03-04 07:00:00,150,22.5,0\n2026-03-04 07:15:00,0,0,30\n"
    "Grand Total,150,22.5,30\n% Approach,87%,13%,100%\nLights,140,20,30\nBuses,10,2.5,0\n",
}


@pytest.mark.parametrize("format_name", EQUIVALENT_SHEETS)
def test_equivalent_sheets_give_same_rates(load_sheet, format_name):
    assert list_periods(load_sheet(EQUIVALENT_SHEETS[format_name])) == MOVEMENT_ROWS_PERIODS


def test_movement_columns_map_to_entry_and_exit_arms(load_sheet):
    periods = list_periods(load_sheet(MOVEMENT_COLUMNS_SHEET))
    totals = [
        (duration_s, sum(rates_vph.values()) * duration_s / 3600)
        for duration_s, rates_vph in periods
    ]
    assert totals == [(900, 311), (900, 351)]
    _, first_rates_vph = periods[0]
    northbound_vph = {
        exit_arm: rate for (entry, exit_arm), rate in first_rates_vph.items() if entry == "south"
    }
    assert northbound_vph == {"west": 48, "north": 320, "east": 36}


@pytest.mark.parametrize("netconvert_options", [[], ["--lefthand"]])
def test_turns_map_to_same_exits_on_both_driving_sides(load_sheet, tmp_path, netconvert_options):
    network_file = build_network(tmp_path / "a.net.xml", *make_star_parts(), *netconvert_options)
    scenario = load_flagship({"scenario.network": str(network_file)}).scenario
    demand = load_sheet("NBU,NBL,NBR\n1,2,3\n", layout=Layout(scenario, scenario))
    ((_, rates_vph),) = list_periods(demand)
    assert rates_vph == {("south", "south"): 1, ("south", "west"): 2, ("south", "east"): 3}


@pytest.mark.parametrize(
    ("period", "expected_minutes"),
    [
        ("4:00-4:15 PM", 15),
        ("4:00 PM - 4:15", 15),
        ("4:00pm\u20134:15pm", 15),
        ("4:00 p.m. to 4:15 p.m.", 15),
        ("4:00\u202fPM-4:15\u202fPM", 15),
        ("16:00 PM-16:15 PM", 15),
        ("4-6 PM", 120),
        ("7a-9a", 120),
        ("11:45-12:00 PM", 15),
        ("11:00-1:00 PM", 120),
        ("12:45-1:00 PM", 15),
        ("11:45-12:00 AM", 15),
        ("7:00 AM-7:00 PM", 720),
        ("23:45-0:00", 15),
        ("23:45-24:00", 15),
        ("24:00-24:15", 15),
        ("12:00 AM-12:15", 15),
        ("11:45 PM-12:00", 15),
        ("22:00-6:00", 480),
        ("0:00-24:00", 1440),
        ("7:00-7:14", 15),
        ("07:00:00-07:14:59", 15),
        ("7.00-7.15", 15),
        ("7h00-7h15", 15),
        ("0700-1000", 180),
        ("0700-0715 hrs", 15),
        ("745-800", 15),
        ("1645-1700", 15),
        ("0-900", 15),
        ("3600-7200", 60),
        ("2026-03-04 07:00-07:15", 15),
        ("4 Mar 2026 23:00 - 5 Mar 2026 01:00", 120),
        ("3/4/2026 7:00 AM - 3/5/2026 7:00 AM", 1440),
        ("2026-03-04T07:00:00-05:00 to 2026-03-04T07:15:00-05:00", 15),
    ],
)
def test_period_format_gives_expected_duration(load_sheet, period, expected_minutes):
    demand = load_sheet(f"approach,period,through\nNB,{period},120\n")
    assert_constant_rate(demand, 120 * 60 / expected_minutes)


@pytest.mark.parametrize(
    ("text", "expected_vph"),
    [
        ("approach,period,L,T,R\nNB,4:00-4:15 PM,20,100,20\nSB,4:00-4:15 PM,20,100,20", 1120),
        ("approach,period,L,T,R\nNB,4:00-4:15 PM,20,100,20\nNB,4:15-4:30 PM,20,100,20", 560),
        ("from,to,count,begin,end\nnorth,south,1500,0700,1000\nsouth,north,1500,0700,1000", 1000),
        ("from,to,count,begin_s,end_s\nnorth,south,100,700,1000", 1200),
        ("from,to,count\nnorth,south,1 200", 1200),
        ('from,to,count\nnorth,south,"1,200.5"', 1200.5),
        ("from;to;count\nnorth;south;1.200,5", 1200.5),
        ("from,to,Total\nnorth,south,70", 70),
        ("from,to,cars,Motor Cycles,Pedal Cycles\nN,S,100,20,7", 120),
        ("from,to,count,site\nN,S,1,200\nS,N,30,200", 31),
        ("Site,Time,NBT\n4,7:00-8:00,20\nPM peak\n,16:00-17:00,20", 20),
        ("15-minute counts\nNBL,NBT\n10,20", 120),
        ("Interval:,5 min\nTime,NBT\n7:00,20", 240),
        ("Time,NBT\n7:00,20\n8:00,20\n16:00,20\n17:00,20", 20),
        ("Time,NBT\n12:30,20\n12:45,20\n1:00,20", 80),
        ("Time,NBT\n" + "".join(f"{h * 100 + m},5\n" for h in range(24) for m in (0, 30)), 10),
        ("Date,Time,NBT\n3/4/2026,23:45,20\n3/5/2026,0:00,20", 80),
    ],
    ids=lambda value: str(value)[:40],
)
def test_sheet_gives_expected_total_rate(load_sheet, text, expected_vph):
    assert_constant_rate(load_sheet(text), expected_vph)


@pytest.mark.parametrize(
    "text",
    [
        "from,to,count,type\nN,S,90,Cars\nN,S,10,bus\nN,S,7,Bicycles\nN,S,107,Total",
        "from,to,cars,buses,bicycles,total\nN,S,90,10,7,107",
    ],
)
def test_vehicle_classes_map_to_types_and_exclude_bicycles(load_sheet, text):
    demand = load_sheet(text)
    assert_constant_rate(demand, 100)
    assert demand.vehicle_types[1:] == [CLASS_DEFAULTS["bus"]]


def test_mean_rate_includes_empty_periods_and_excludes_gaps(load_sheet):
    demand = load_sheet(
        "period,type,NBT\n7:00-7:15,car,100\n7:15-7:30,car,0\n7:00-7:30,bus,0\n9:00-9:30,car,20"
    )
    statistics = demand.compute_statistics(CLASS_DEFAULTS["passenger"])
    assert statistics.vehicle_count == 120
    assert statistics.mean_demand_vph == pytest.approx(120)


def test_ignored_columns_and_rows_are_reported(load_sheet):
    assert load_sheet(EQUIVALENT_SHEETS["totals and pedestrians"]).ignored == [
        "The column(s) SB Peds, SB Total, Bikes, Int. Total of counts.csv",
        "2 row(s) of totals, remarks, bicycles or pedestrians, at line(s) 4, 5",
    ]
    assert load_sheet("Time,NBT\n7:00,0\n7:15,5").ignored == [
        "1 period(s) whose rows count no vehicles"
    ]


@pytest.mark.parametrize(
    ("site", "date", "expected_vph"),
    [("007", "3/4/2026", 10), ("7", "2026-03-05", 20), ("mill road", "04/03/2026", 40)],
)
def test_count_site_and_count_date_select_rows(load_sheet, site, date, expected_vph):
    demand = load_sheet(MULTI_SITE_SHEET, count_site=site, count_date=date)
    assert_constant_rate(demand, expected_vph)
    assert demand.ignored[-1] == "3 row(s) of other sites or dates"


def test_interval_is_inferred_from_selected_date_only(load_sheet):
    text = "Day,Time,NBT\nMon,7:00,5\nMon,7:15,5\nTue,7:00,30\nTue,8:00,30"
    assert_constant_rate(load_sheet(text, count_date="Tue"), 30)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "2 sites, so scenario.count_site must select one.* '007', 'Mill Road'"),
        ({"count_site": "8"}, "'8' matches 0 of the sites .* '007', 'Mill Road'"),
        ({"count_site": "7"}, "scenario.count_date must select one.* '3/4/2026', '3/5/2026'"),
        ({"count_site": "Mill Road", "count_date": "2026-03-04"}, "matches 2 of the dates"),
    ],
)
def test_missing_or_ambiguous_selection_lists_valid_values(load_sheet, settings, expected):
    with pytest.raises(InputError, match=expected):
        load_sheet(MULTI_SITE_SHEET, **settings)


def test_count_site_without_site_column_is_rejected(load_sheet):
    with pytest.raises(InputError, match="has no site; set it to null"):
        load_sheet(MOVEMENT_ROWS_SHEET, count_site="1")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("west", "uphill", "line 4: 'uphill' is neither an arm .* valid arms are north, east"),
        ("west,east", "west,west", "line 4: the exit 'west' cannot be reached"),
        ("150", "1.500", "line 2: the point in count '1.500' could mark thousands"),
        ("150", '"1,500"', "line 2: the comma in count '1,500' .* write 1500"),
        ("150", "1,500", "line 2: more cells than the header"),
        ("150", "many", "line 2: count should be a number"),
        ("150", "-150", "line 2: count should be a number"),
        ("150", "", "line 2: count should be a number"),
        ("150", "150000", "line 2: .* the limit is 50,000"),
        ("north,east", "north,south", "line 3: line 2 already counts the movement"),
        ("west,east,30,7:15,7:30", "north,south,600,7:00,8:00", "line 4: line 2 already counts"),
        ("west,east,30,7:15,7:30", "west;east;30;7:15;7:30", "line 4: the row ends after 1 cell"),
        ("7:15,7:30", "7:15,7:75", "line 4: end '7:75' is not a time"),
        ("7:15,7:30", "16:15,16:00", "line 4: the end, 16:00, is not after the begin"),
        ("7:15,7:30", "11:45 AM,12:00 AM", "line 4: the end, 12:00 AM, is not after"),
        ("from", "direction", "line 2: the direction 'north' could be an arm or"),
        ("begin", "finish", "line 1: columns 4 and 5, 'finish' and 'end', are duplicates"),
        ("count,", "size,", "is not a table of turning counts"),
        (MOVEMENT_ROWS_SHEET, "", "is empty"),
    ],
    ids=lambda value: value[:25],
)
def test_invalid_cell_error_names_line_and_cause(load_sheet, old_text, new_text, expected):
    with pytest.raises(InputError, match=rf"counts\.csv.*{expected}"):
        load_sheet(MOVEMENT_ROWS_SHEET.replace(old_text, new_text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('from,to,count,note\nN,S,100,"open\nS,N,500,x\nE,W,500,y', "line 2: not valid CSV"),
        ('from,to,count,note\nN,S,100,"open\nS,N,500,x\nE,W,500,5"', "line 2: a quoted cell spans"),
        ('"A\ntitle"\nfrom,to,count,note\nN,S,1,"a\nb"\n\nS,N,x,', "line 7: count should be"),
        ("from,to,count,note\nN,S,1,200", "line 2: '200' in column 4 could be the end of a count"),
        ("from,to,count,date\nN,S,90\nS,N,1,200", "line 3: '200' in column 4 could be the end"),
        ("from,to,count,\nN,S,22,5", "line 2: '5' in column 4 could be the end of a count"),
        ("from,L,T,R,note\nN,1,200,30,5", "line 2: '5' in column 5 could be the end of a count"),
        ("from,L,T,R\nN,20,100", "line 2: the row ends after 3 cell.* 'R'"),
        ("from,to,count,trucks\nN,S,100,7", "line 2: column 4, 'trucks', .* contains '7'"),
        ("from,to,count,mode\nN,S,100,truck", "line 2: column 4, 'mode', .* contains 'truck'"),
        (
            "from,to,count,slot\nN,S,100,7:00-7:15",
            "line 2: column 4, 'slot', .* contains '7:00-7:15'",
        ),
        (
            "start,interval,NBT\n7:00,15,9\n8:00,15,9",
            "line 2: column 2, 'interval', .* contains '15'",
        ),
        ("period,NBT\n700-1000,9", "line 2: the unit of the times 700, 1000 is ambiguous"),
        ("period,NBT\n1500-1800,9", "line 2: the unit of the times 1500, 1800 is ambiguous"),
        ("period,NBT\n7-19,9", "line 2: the unit of the times 7, 19 is ambiguous"),
        ("period,NBT\n0-15,9", "line 2: the unit of the times 0, 15 is ambiguous"),
        ("Time,NBT\n0.291667,9\n0.302083,9", "line 2: the unit of the times 0.291667"),
        ("Time,NBT\n7:00,9", "line 2: the duration of the period at '7:00' is unknown"),
        ("Time,NBT\n7:00,9\n7:15,9\n16:00,9", "line 4: the duration of the period at '16:00'"),
        ("15 Minute Counts\nTime,NBT\n7:00,9\n8:00,9", "the title states an interval of 15"),
        ("Time,NBT\n7:00,9\n7:15,9\n,18", "line 4: line 3 already counts .* 'Total'"),
        (
            "Time,NBT,NBU\n7:00-8:00,9,1",
            "line 2: 'nb' enters by the south arm, which has no u_turn",
        ),
        ("Time,NBT,South Thru\n7:00-8:00,9,1", "line 1: columns 2 and 3, 'NBT' and 'South Thru'"),
        (",,NB,,,SB\nTime,L,T,R,L,T,R\n7:00,1,2,3,4,5,6", "line 2: column 2, 'L', has no approach"),
        ("Time,NBT,NBL\n", "contains no count above 0"),
    ],
    ids=lambda value: value[:25],
)
def test_ambiguous_sheet_is_rejected(load_sheet, text, expected):
    with pytest.raises(InputError, match=rf"counts\.csv.*{expected}"):
        load_sheet(text)


@pytest.mark.parametrize(("module", "limit_name"), [(rows, "MAX_ROWS"), (reader, "MAX_PERIODS")])
def test_sheet_above_size_limit_is_rejected(load_sheet, monkeypatch, module, limit_name):
    monkeypatch.setattr(module, limit_name, 2)
    with pytest.raises(InputError, match="exceeds the limit of 2"):
        load_sheet(MOVEMENT_ROWS_SHEET)
