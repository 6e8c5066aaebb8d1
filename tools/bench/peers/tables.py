"""The page's tables of the rows that are compared with peers."""

from collections.abc import Iterator

from bench import Result
from bench.figures import duration, memory, table, with_spread
from bench.peers.rows import PEER_ROWS, RUNTIMES, precision_of
from bench.results import Rows


def title(name: str, result: Result) -> str:
    row, lengths = PEER_ROWS[name], " to ".join(map(str, dict.fromkeys(result["lengths"])))
    words = [f"`{row.task}`"] * (row.task != "direction")
    words += [row.encoder, f"{result['texts']:,} texts of {lengths} tokens", *["one at a time"] * row.one_at_a_time]
    return ", ".join([*words, f"{result['threads']} thread" + "s" * (result["threads"] > 1)]) + f" (`{name}`)"


def runtime_of(peer: str) -> str:
    return RUNTIMES[peer.partition("-")[0]]


def error(entry: Result) -> str:
    return f"{entry['error']['max']:.1e}" if entry["error"]["max"] else "0"


def fastest(rows: Rows) -> str:
    def lines(name: str, result: Result) -> Iterator[list[str]]:
        for number, (precision, against) in enumerate(result["against"].items()):
            ours, best = result["ours"][precision], result["peers"][against["best"]]
            cells = [title(name, result) * (number == 0), precision, with_spread(ours["ms"]), error(ours), memory(ours)]
            yield [
                *cells,
                runtime_of(against["best"]),
                with_spread(best["ms"]),
                error(best),
                f"**{against['speedup']:.2f}x**",
            ]

    header = ["Row", "Precision", "wherefore", "Error", "Peak MB", "Fastest peer", "Its time", "Its error", "Ratio"]
    found = [line for name in PEER_ROWS if name in rows for line in lines(name, rows[name])]
    return table(header, found) if found else ""


def every_peer(rows: Rows) -> str:
    names = [name for name in PEER_ROWS if name in rows]

    def cell(entry: Result | None) -> str:
        if not entry:
            return ""
        return f"{duration(entry['ms']['median'])}, {error(entry)}" if "ms" in entry else f"**{entry['status']}**"

    def line(peer: str) -> list[str]:
        entries = [rows[name]["peers"].get(peer) for name in names]
        versions = ", ".join(sorted({entry["version"] for entry in entries if entry and "version" in entry}))
        return [f"{runtime_of(peer)} {versions}".strip() + f", {precision_of(peer)}", *map(cell, entries)]

    peers = dict.fromkeys(peer for name in names for peer in rows[name]["peers"])
    return table(["Peer", *(f"`{name}`" for name in names)], map(line, peers)) if names else ""


def summary(result: Result) -> Iterator[str]:
    """For the terminal."""
    for precision, against in result["against"].items():
        ours, best = result["ours"][precision], result["peers"][against["best"]]
        figures = [f"{duration(each['ms']['median'])}, error {error(each)}" for each in (ours, best)]
        yield f"{precision}: {figures[0]}; {against['speedup']:.2f}x {against['best']} ({figures[1]})"
    for name, entry in (result["ours"] | result["peers"]).items():
        if entry["status"] != "passed":
            yield f"without {name}: {''.join(entry['summary'].splitlines()[:1])[:200]}"
