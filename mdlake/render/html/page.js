// Draws a page's figures with Plotly, each when it is scrolled into view. figures.py describes them.
"use strict";
(async () => {
  const UP = "#1fa187", DOWN = "#e5534b", GRID = "#8b93a122", SOFT = "#8590a0";
  const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
  const style = getComputedStyle(document.body), touch = matchMedia("(pointer: coarse)").matches;
  const lineColour = (at) => style.getPropertyValue(`--line${at % 6}`);

  // In a notebook, the frame grows with the page.
  const frame = window.frameElement;
  if (frame) new ResizeObserver(() => (frame.style.height = `${Math.min(document.body.offsetHeight, 1400)}px`)).observe(document.body);
  function unpack(id) {
    const text = atob(document.getElementById(id).textContent), bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
  }

  // Text is only ever added as text, so that a name cannot become markup.
  function element(name, className, ...children) {
    const made = Object.assign(document.createElement(name), { className });
    made.append(...children);
    return made;
  }

  // If the refreshes stop, the last digest stays behind, and would go on saying that the lake is current.
  const verdict = document.getElementById("verdict"), age = Math.floor((Date.now() / 1000 - verdict?.dataset.written) / 86400);
  if (age >= 2) verdict.before(element("aside", "doubt", `This page is ${age.toLocaleString("en-US")} days old, and so is its verdict.`));
  if (!document.getElementById("figures")) return;

  const button = (label, onclick) => Object.assign(element("button", "", label), { onclick });
  const plain = (text) => element("span", "", text).innerHTML;

  const [library, data] = await Promise.all([unpack("plotly"), unpack("figures")]);
  document.head.append(element("script", "", library));
  const figures = JSON.parse(data);

  const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
  const AXIS = { gridcolor: GRID, zerolinecolor: "#8b93a166", linecolor: GRID, automargin: true };
  const LAYOUT = {
    paper_bgcolor: "#0000", plot_bgcolor: "#0000", dragmode: touch ? false : "zoom",
    font: { family: style.fontFamily, size: 11, color: SOFT },
  };

  function drawPlain(place, { data, layout, config }) {
    const hoverlabel = { bgcolor: style.getPropertyValue("--panel"), bordercolor: SOFT, font: { color: style.color }, namelength: -1 };
    return Plotly.newPlot(place, data, {
      ...LAYOUT, hovermode: "x unified", hoverlabel, margin: { l: 4, r: 4, t: 8, b: 24 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" }, ...layout,
      xaxis: { ...AXIS, showgrid: false, zeroline: false, spikethickness: 1, spikecolor: SOFT, ...layout.xaxis },
      yaxis: { ...AXIS, side: "right", ...layout.yaxis },
    }, { ...CONFIG, ...config });
  }

  const isCondition = (values) => values.every((each) => !each || each === 1) && values.includes(0);

  function number(value) {
    if (typeof value === "string") return value;
    if (value === null) return "\u2013";
    const size = Math.abs(value);
    const digits = size >= 1e6 ? { notation: "compact", maximumSignificantDigits: 4 }
      : size >= 1 ? { minimumFractionDigits: 2, maximumFractionDigits: size >= 20 ? 2 : 4 }
      : { maximumSignificantDigits: 5 };
    return value.toLocaleString("en-US", digits);
  }

  // Bars are evenly spaced, so the time axis is labelled at the first bar of each hour, day, month or year.
  function timeTicks(times, first, last, most) {
    const month = (time) => MONTHS[time.slice(5, 7) - 1], year = (time) => time.slice(0, 4);
    const units = [
      [4, year], [7, (time) => (month(time) === "Jan" ? year(time) : month(time))],
      [10, (time) => `${+time.slice(8, 10)} ${month(time)}`], [16, (time) => time.slice(11, 16)],
    ];
    for (const [length, label] of units) {
      let starts = [];
      for (let at = Math.max(first, 1); at <= last; at++) {
        if (times[at].slice(0, length) !== times[at - 1].slice(0, length)) starts.push(at);
      }
      if (starts.length < 3 && length < Math.min(times[0].length, 16)) continue;
      // Months are thinned out so that each January stays, since it names the year.
      const fewest = Math.ceil(starts.length / most), months = length === 7;
      const step = (months && [1, 2, 3, 4, 6, 12].find((each) => each >= fewest)) || fewest;
      starts = starts.filter((bar, at) => (months ? times[bar].slice(5, 7) - 1 : at) % step === 0);
      return { tickvals: starts, ticktext: starts.map((at) => label(times[at])) };
    }
  }

  function extent(series, first, last) {
    let low = Infinity, high = -Infinity;
    for (const values of series) {
      for (let at = first; at <= last; at++) {
        if (values[at] !== null) [low, high] = [Math.min(low, values[at]), Math.max(high, values[at])];
      }
    }
    return low <= high ? [low, high] : [0, 1];
  }

  function padded([low, high], below, above) {
    const span = high - low || Math.abs(high) / 50 || 1;
    return [low - span * below, high + span * above];
  }

  // Chooses round prices to label, and leaves room for the label of the last price.
  function priceTicks([low, high], most, newest, room) {
    const rough = (high - low) / most, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 2.5, 5, 10].find((each) => each * power >= rough), tickvals = [];
    for (let at = Math.ceil(low / step); at * step <= high; at++) tickvals.push(+(at * step).toPrecision(12));
    return { tickmode: "array", tickvals: tickvals.filter((tick) => Math.abs(tick - newest) > (high - low) * room) };
  }

  // Lays out bars `first` to `last`, with every axis fitted to them. Volume lies under the prices.
  function candles(chart, first, last, width, { log = false, large = false } = {}) {
    const { times, open, high, low, close, volume, overlays, panes, marks } = chart;
    const x = times.map((_, at) => at), rose = (at) => close[at] >= (open[at] ?? close[at - 1]);
    const line = (y, color, more) => ({ type: "scatter", mode: "lines", x, y, line: { color, width: 1.2 }, ...more });
    const side = (color) => ({ line: { color, width: 1 }, fillcolor: color });
    const volumes = (up) => ({
      type: "bar", x, y: volume.map((each, at) => (rose(at) === up ? each : null)), yaxis: "y",
      marker: { color: `${up ? UP : DOWN}48`, line: { width: 0 } },
    });
    // Where the data has only closes, there are no candles to draw.
    const bare = x.some((at) => open[at] === null || high[at] === null || low[at] === null) || x.every((at) => high[at] === low[at]);
    const data = [
      volumes(true), volumes(false),
      ...overlays.map(([, values], at) => isCondition(values)
        ? line(values.map((hit, bar) => (hit ? (low[bar] ?? close[bar]) : null)), lineColour(at),
          { mode: "markers", marker: { symbol: "arrow-up", size: 10, standoff: 4, color: lineColour(at) }, yaxis: "y2" })
        : line(values, lineColour(at), { yaxis: "y2" })),
      { type: "candlestick", x, open, high, low, close, increasing: side(UP), decreasing: side(DOWN), yaxis: "y2" },
      line(close, bare ? SOFT : "#0000", { yaxis: "y2" }),
      ...panes.map(([, values], at) => line(values, lineColour(overlays.length + at),
        { yaxis: `y${at + 3}` })),
    ].map((trace) => ({ ...trace, hoverinfo: "none" }));

    const prices = extent([low, high, close], first, last), logged = log && prices[0] > 0;
    const scaled = (price) => (logged ? Math.log10(price) : price), hasVolume = volume.some(Boolean);
    const paneHeight = 1 / (panes.length + 3.2), floor = paneHeight * panes.length, newest = close[last];
    const y = { ...AXIS, side: "right", fixedrange: true, zeroline: false, automargin: false };
    const label = (text, more) => ({ text, showarrow: false, font: { size: 10.5 }, ...more });
    const layout = {
      ...LAYOUT, showlegend: false, barmode: "overlay", bargap: 0.25, boxgap: 0.2, hovermode: "x", hoversubplots: "axis",
      margin: { l: 4, r: 12 + 6.2 * Math.max(number(newest).length, large ? 6 : 0), t: 4, b: 20 },
      xaxis: {
        ...AXIS, ...timeTicks(times, first, last, width / 64), range: [first - 1, last + 1], rangeslider: { visible: false },
        anchor: panes.length ? `y${panes.length + 2}` : "y", zeroline: false, automargin: false, tickangle: 0,
        showspikes: true, spikemode: "across", spikethickness: 1, spikedash: "dot", spikecolor: SOFT, spikesnap: "data",
      },
      yaxis: { domain: [floor, 1], range: [0, extent([volume], first, last)[1] * 5 || 1], visible: false, fixedrange: true },
      yaxis2: {
        ...y, overlaying: "y", type: logged ? "log" : "linear", tickmode: "auto", exponentformat: "none",
        minorloglabels: "complete", range: padded(prices.map(scaled), hasVolume ? 0.24 : 0.06, 0.06),
        ...(logged ? {} : priceTicks(padded(prices, 0.06, 0.03), large ? 9 : 5, newest, large ? 0.045 : 0.1)),
      },
      annotations: [
        ...(newest === null ? [] : [label(number(newest), {
          xref: "paper", x: 1, xanchor: "left", yref: "y2", y: scaled(newest), bgcolor: newest >= close[last - 1] ? UP : DOWN,
          font: { size: 10.5, color: "#fff" },
        })]),
        ...marks.filter(([at]) => first <= at && at <= last)
          .map(([at, letter]) => label(`<b>${letter}</b>`, { x: at, yref: "paper", y: floor, yanchor: "bottom", font: { color: style.color } })),
      ],
      shapes: marks.filter(([, letter]) => letter === "▲").map(([at]) => (
        { type: "line", x0: at, x1: at, yref: "paper", y0: floor, y1: 1, layer: "below", line: { color: SOFT, width: 1, dash: "dot" } })),
    };
    panes.forEach(([name, values], at) => {
      const top = floor - paneHeight * at;
      const range = padded(extent([values], first, last), 0.08, 0.2);
      layout[`yaxis${at + 3}`] = { ...y, domain: [Math.max(top - paneHeight, 0), top - 0.015], range, nticks: 5, zeroline: true };
      layout.annotations.push(label(plain(name), { xref: "paper", x: 0, xanchor: "left", yref: "paper", y: top - 0.015, yanchor: "top" }));
      layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref: "paper", y0: top - 0.01, y1: top - 0.01, line: { color: "#8b93a166", width: 1 } });
    });
    return { data, layout };
  }

  function drawSmall(place, chart) {
    const count = Math.round(place.clientWidth / 4), last = chart.times.length - 1;
    const { data, layout } = candles(chart, Math.max(last - count, 0), last, place.clientWidth);
    return Plotly.newPlot(place, data, layout, { ...CONFIG, staticPlot: true });
  }

  // A large chart has buttons for its range and scale, and reads out the bar under the pointer.
  async function drawLarge(place, chart, height) {
    const end = chart.times.length - 1, plot = element("div", "plot"), readout = element("p", "readout");
    let first = Math.max(end - Math.round(place.clientWidth / 4.8), 0), last = end, log = false;
    plot.style.height = `${height + 110 * chart.panes.length}px`;

    function read(at) {
      const entry = (name, value, kind = "") => element("span", kind, element("small", "", `${name} `), number(value));
      const prices = ["open", "high", "low", "close"].map((name) => entry(name[0].toUpperCase(), chart[name][at]));
      const lines = [...chart.overlays, ...chart.panes].map(([name, values], line) => entry(name, isCondition(values) ? ["no", "yes"][values[at]] ?? null : values[at], `key line${line % 6}`));
      const events = chart.marks.filter(([bar]) => bar === at).map(([, , text]) => element("span", "", element("b", "", text)));
      const volume = chart.volume[at] ? [entry("Volume", number(chart.volume[at]).replace(/\.00$/, ""))] : [];
      readout.replaceChildren(element("span", "", chart.times[at]), ...prices, ...volume, ...events, element("br", ""), ...lines);
    }
    function show(from = first, to = last) {
      [first, last] = [Math.max(Math.min(from, end - 1), 0), Math.min(Math.max(to, from + 1, 0), end)];
      const { data, layout } = candles(chart, first, last, place.clientWidth, { log, large: true });
      read(last);
      return Plotly.react(plot, data, layout, { ...CONFIG, doubleClick: false });
    }
    function monthsBack(months) {
      const day = new Date(chart.times[end].slice(0, 10));
      day.setUTCMonth(day.getUTCMonth() - months);
      return chart.times.findIndex((time) => time >= day.toISOString().slice(0, 10));
    }
    const ranges = Object.entries({ "1M": 1, "3M": 3, "6M": 6, "1Y": 12, "5Y": 60 }).map(([name, months]) => [name, monthsBack(months)]);
    const scale = button("Log", () => {
      scale.setAttribute("aria-pressed", (log = !log));
      show();
    });
    const choices = [...ranges.filter(([, from]) => 0 < from && from < end - 9), ["All", 0]];
    place.replaceChildren(element("div", "tools", ...choices.map(([name, from]) => button(name, () => show(from, end))), scale), readout, plot);
    await show();
    plot.on("plotly_hover", ({ points }) => read(points[0].x));
    plot.on("plotly_unhover", () => read(last));
    plot.on("plotly_doubleclick", () => show(0, end));
    plot.on("plotly_relayout", (moved) => {
      if ("xaxis.range[0]" in moved) show(Math.round(moved["xaxis.range[0]"]), Math.round(moved["xaxis.range[1]"]));
    });
  }

  const dialog = element("dialog", "");
  let opener;
  document.body.append(dialog);

  function enlarge(chosen) {
    const chart = figures[(opener = chosen).dataset.open], place = element("div", "");
    const about = [chosen.closest(".card")?.querySelector(".name")?.textContent, "adjusted to today"].filter(Boolean).join(" · ");
    const steps = element("div", "tools", button("\u2190", () => step(-1)), button("\u2192", () => step(1)), button("Close", () => dialog.close()));
    dialog.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
    dialog.replaceChildren(element("div", "top", element("b", "", chart.title), steps), element("small", "", about), place);
    if (!dialog.open) dialog.showModal();
    if (frame) dialog.style.marginTop = `${Math.max(Math.min(chosen.getBoundingClientRect().top - 200, innerHeight - 640), 8)}px`;
    drawLarge(place, chart, Math.max(Math.min(innerHeight - 220, innerWidth, 460), 200));
  }
  function step(by) {
    const symbols = [...document.querySelectorAll("button[data-open]")];
    const own = opener.closest(".card")?.querySelector("button[data-open]") ?? opener;
    const next = symbols[symbols.indexOf(own) + by];
    if (next) enlarge(next);
  }
  document.addEventListener("click", ({ target, clientX, clientY }) => {
    const box = dialog.getBoundingClientRect();
    const outside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
    if (target === dialog && outside) dialog.close();
    else if (target.closest("[data-open]")) enlarge(target.closest("[data-open]"));
  });
  document.addEventListener("keydown", ({ key }) => {
    if (dialog.open && (key === "ArrowLeft" || key === "ArrowRight")) step(key === "ArrowLeft" ? -1 : 1);
  });

  // One figure is drawn at a time, and only if it is still near the screen, so that scrolling stays smooth.
  const near = new Set();
  let drawing = false;
  async function drawNear() {
    if (drawing) return;
    drawing = true;
    for (const place of near) {
      near.delete(place);
      watcher.unobserve(place);
      const figure = figures[place.dataset.figure];
      const draw = figure.data ? drawPlain : place.matches(".small") ? drawSmall : drawLarge;
      await draw(place, figure, touch ? 340 : 470).catch(console.error);
      place.dataset.drawn = "";
      await new Promise((resume) => setTimeout(resume));
    }
    drawing = false;
  }
  const watcher = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) near[isIntersecting ? "add" : "delete"](target);
    drawNear();
  }, { rootMargin: "500px" });
  document.querySelectorAll("[data-figure]").forEach((place) => watcher.observe(place));
})();
