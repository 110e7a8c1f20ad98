"""The SEC's two hosts on one loopback server, and a maker of small companies."""

import gzip
import json
import re
from datetime import date, timedelta

from tests.fakes.server import Loopback

CONTACT = "Ada Lovelace ada@example.com"
NO_SUCH_KEY = "<?xml version='1.0'?><Error><Code>NoSuchKey</Code></Error>"
UNDECLARED = "<html><title>SEC.gov | Your Request Originates from an Undeclared Automated Tool</title></html>"


def recorded(path):
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


class FakeSec(Loopback):
    """It refuses a request whose User-Agent has no address, as the SEC does."""

    noted_headers = ("User-Agent",)

    def __init__(self):
        super().__init__()
        self.tickers, self.facts, self.submissions, self.pages = [], {}, {}, {}

    @property
    def settings(self):
        return (
            f'[providers.sec]\nurl = "{self.url}"\ncontact = "{CONTACT}"\nrequests_per_second = 5000\n'
            "backoff_seconds = 0.001\n"
        )

    def serve(self, tickers, facts, submissions=None):
        cik = int(facts["cik"])
        listed = [{"cik_str": cik, "ticker": each, "title": facts["entityName"]} for each in tickers.split()]
        self.tickers += [each for each in listed if each not in self.tickers]
        self.facts[cik], self.submissions[cik] = facts, submissions or submissions_of(facts)

    def asked_for(self, kind):
        """The CIKs for which `companyfacts` or `submissions` were asked, in order."""
        found = (re.search(rf"{kind}/CIK(\d{{10}})\.json", path) for path, _ in self.requests)
        return [int(each[1]) for each in found if each]

    def answer(self, path, query):
        if "@" not in query.get("User-Agent", ""):
            return 403, UNDECLARED, {}
        body = self.pages.get(path.removeprefix("/submissions/"))
        if path == "/files/company_tickers.json":
            body = dict(enumerate(self.tickers))
        elif found := re.fullmatch(r"/(api/xbrl/companyfacts|submissions)/CIK(\d{10})\.json", path):
            body = (self.submissions if found[1] == "submissions" else self.facts).get(int(found[2]))
        return (404, NO_SUCH_KEY, {}) if body is None else (200, body, {})


def each_fact(facts):
    for tags in facts["facts"].values():
        for tag in tags.values():
            for listed in tag["units"].values():
                yield from listed


def filed_by(facts, day):
    """The reply as it would have been at the end of a day."""

    def cut(tag):
        return {"units": {u: [f for f in fs if f["filed"] <= str(day)] for u, fs in tag["units"].items()}}

    return facts | {
        "facts": {name: {n: cut(tag) for n, tag in tags.items()} for name, tags in facts["facts"].items()}
    }


def submissions_of(facts, **profile):
    filings = sorted({(each["filed"], each["accn"], each["form"]) for each in each_fact(facts)}, reverse=True)
    recent = {
        name: [each[at] for each in filings]
        for at, name in enumerate(["filingDate", "accessionNumber", "form"])
    }
    return {
        "cik": f"{int(facts['cik']):010}",
        "entityType": "operating",
        "name": facts["entityName"],
        "sicDescription": "Widgets",
        "filings": {"recent": recent, "files": []},
        **profile,
    }


def company(cik=1, name="Acme Inc.", years=(2022, 2023, 2024), split=None):
    """A company that files 40 days after each calendar quarter.

    Its quarterly revenue is 100 million in 2022 and grows by 20 million a year, and it earns a tenth of that
    on 10 million shares. `split` is `(first day in new shares, ratio)`.
    """
    tags = {}

    def state(tag, unit, value, end, start=None):
        fact = {"end": str(end), "val": value, "accn": f"{cik:010}-{filed:%y-%m%d00}", "form": form}
        fact |= {"filed": str(filed)} | ({"start": str(start)} if start else {})
        tags.setdefault(tag, {"units": {unit: []}})["units"][unit].append(fact)

    def end_of(year, quarter):
        return date(year + quarter // 4, quarter % 4 * 3 + 1, 1) - timedelta(days=1)

    for year in years:
        for quarter in (1, 2, 3, 4):
            filed, form = end_of(year, quarter) + timedelta(days=40), "10-K" if quarter == 4 else "10-Q"
            shares = 10e6 * (split[1] if split and filed >= split[0] else 1)
            for shown in (year - 1, year):
                period = end_of(shown, quarter), date(shown, 1, 1)
                revenue = quarter * (100e6 + 20e6 * (shown - 2022))
                state("Revenues", "USD", revenue, *period)
                state("NetIncomeLoss", "USD", revenue / 10, *period)
                state("EarningsPerShareDiluted", "USD/shares", round(revenue / 10 / shares, 2), *period)
                state("WeightedAverageNumberOfDilutedSharesOutstanding", "shares", shares, *period)
            for day in {end_of(year - 1, 4), end_of(year, quarter)}:
                state("Assets", "USD", 900e6, day)
                state("StockholdersEquity", "USD", 400e6, day)
                state("CommonStockSharesOutstanding", "shares", shares, day)
    return {"cik": cik, "entityName": name, "facts": {"us-gaap": tags}}
