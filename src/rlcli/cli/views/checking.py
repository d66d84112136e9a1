"""What `rlcli check` prints."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

from rlcli import plugins
from rlcli.cli.views.console import console, print_json, table
from rlcli.data.dataset import LEFT_OUT, UNUSED
from rlcli.settings.fields import number


def show(report: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    console.print(f"{plugins.short(report['game'])}, played at random", style="bold")
    console.print(f"Protocol: {report['protocol']}")
    console.print(_parts(report), soft_wrap=False)
    if report["players"]:
        players = table("player", "side", "policy", "actions")
        for each in report["players"]:
            players.add_row(*(str(each[key]) for key in ("name", "side", "policy", "action_space")))
        console.print(players, soft_wrap=False)
    console.print(_grid(_facts(report)), soft_wrap=False)
    remarks = [f"Gymnasium's checker: {each}" for each in report["gymnasium_checker"] or ()]
    for remark in (*report["notices"], *remarks):
        console.print(f"\n{remark}", style="yellow", soft_wrap=False)
    for problem in report["problems"]:
        console.print(f"\n{problem}", style="red", soft_wrap=False)


def show_data(report: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    console.print(report["name"], style="bold")
    if report["columns"]:
        columns = table("column", "taken as")
        for name, role in (each.values() for each in report["columns"]):
            columns.add_row(name, f"left out: {role}" if role in (*LEFT_OUT, UNUSED) else role)
        console.print(columns, soft_wrap=False)
    returns = f"{_range(report['returns'])}, with a mean of {number(report['mean_return'])}"
    endings = "{terminated:,} terminated, {truncated:,} truncated, {unmarked:,} just stop"
    facts = {
        "observations": report["observation_space"],
        "actions": report["action_space"],
        "episodes": f"{report['episodes']:,}, of {_range(report['lengths'])} steps",
        "steps": f"{report['steps']:,}",
        "returns": returns if report["returns"] else "none: only bc can learn from it",
        "endings": endings.format(**report["endings"]),
    }
    console.print(_grid(facts), soft_wrap=False)
    for notice in report["notices"]:
        console.print(f"\n{notice}", style="yellow", soft_wrap=False)


def _grid(facts: Mapping[str, str]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, fact in facts.items():
        grid.add_row(label, fact)
    return grid


def _parts(report: Mapping[str, Any]) -> Table:
    parts = table("part", "space", "seen", "the network takes it as")
    for part in report["observation"]:
        space = f"{part['space']} {tuple(part['shape'])} {part['dtype']}".replace(" () ", " ")
        parts.add_row(part["name"], space, _range(part["range"]), part["branch"])
    for name in report["left_out"]:
        parts.add_row(name, "", "", "left out: it never changed")
    return parts


def _facts(report: Mapping[str, Any]) -> dict[str, str]:
    share, picture, checker = (report[x] for x in ("allowed_share", "picture", "gymnasium_checker"))
    mask = "none" if share is None else f"allows {share:.0%} of them"
    facts = {
        "actions": report["action_space"],
        "action mask": mask,
        "agents": ", ".join(report["agents"]),
        "played": f"{report['steps']:,} steps, in which {report['episodes']:,} episodes ended",
        "rewards": _range(report["rewards"]),
        "a seed repeats": _yes(report["seed_repeats"])
        + ", through the global generators" * (report["seed_repeats"] and report["global_random"]),
        "two copies": _yes(report["two_copies"]),
        "renders": f"{picture[1]} x {picture[0]} pixels" if picture else "no",
        "speed": f"{report['steps_per_second']:,.0f} steps/s for one copy"
        + "; training uses its JAX version, which is faster" * report["compiled"],
    }
    if checker is not None:
        facts["Gymnasium's checker"] = "see below" if checker else "has no complaint"
    return facts


def _range(ends: list[float] | None) -> str:
    return " to ".join(f"{x:.3g}" if abs(x) >= 1e6 else number(x) for x in ends or ())


def _yes(answer: bool) -> str:
    return "yes" if answer else "no"
