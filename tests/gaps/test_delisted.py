"""An instrument is delisted after some nights without a refresh."""

from tests.support import closes, daily, night_of, sessions

DAYS = sessions(12)


def delist_after_missed_nights(desk):
    desk.serve(daily(range(10, 22), "LIVE"))
    desk.serve(daily(range(10, 18), "DEAD"))
    desk.refresh(DAYS[4])
    desk.clock.now = night_of(DAYS[10])
    desk.lake.delist("DEAD", DAYS[8])


def missing(desk):
    return desk.lake.gaps("DEAD").select("first_date", "last_date", "bars", "state").rows()


def test_the_last_sessions_stay_listed_until_a_refresh_brings_them(desk):
    delist_after_missed_nights(desk)
    assert missing(desk) == [(DAYS[5], DAYS[7], 3, "open")]
    assert desk.refresh(DAYS[10]).exit_code == 0
    assert (closes(desk.lake, "DEAD"), missing(desk)) == (list(range(10, 18)), [])


def test_they_stay_listed_if_the_provider_has_forgotten_the_symbol(desk):
    delist_after_missed_nights(desk)
    desk.yahoo.forget("DEAD")
    assert [desk.refresh(day).exit_code for day in DAYS[10:]] == [0, 0]
    assert missing(desk) == [(DAYS[5], DAYS[7], 3, "failed")]
    assert desk.lake.status().troubles == []
    desk.lake.delist("DEAD", DAYS[6])
    assert missing(desk) == [(DAYS[5], DAYS[5], 1, "failed")]
