"""Print a run's settings, and where each came from."""

import json
import logging
from argparse import ArgumentParser, Namespace

from luigi.cmdline_parser import CmdlineParser

from pipeline.evaluation.tables import format_table
from pipeline.settings.values import format_value
from tasks.config_file import log_config_files

EXAMPLE = "reelcap settings --dataset clips --captioners marn --set width=512"
USAGE = "[--json] [RunAll's flags]"

log = logging.getLogger("reelcap")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(flags=[])


def run(arguments: Namespace) -> int:
    with CmdlineParser.global_instance(["RunAll", *arguments.flags, "--skip-checks"]) as parser:
        command = parser.get_task_obj()
        runs = [run.config.effective_settings for run in command.runs.values()]
    typed, rows = command.config.effective_settings, {}
    for name in runs[0].values:
        values = list(dict.fromkeys(run.values.get(name, "") for run in runs))
        origin = runs[0].origin(name)
        if values != [typed.values.get(name)]:
            origin = "--seeds" if command.seeds and name.endswith(".seed") else "--sweep"
        remark = runs[0].remarks.get(name, "")
        rows[name] = {"value": values[0] if len(values) == 1 else values, "origin": origin, "remark": remark}

    log_config_files()
    if arguments.json:
        print(json.dumps(rows, ensure_ascii=False))
    else:
        cells = ([name, shown(row["value"]), row["origin"], row["remark"]] for name, row in rows.items())
        print(format_table([["setting", "value", "from", ""], *cells], text_columns=4), flush=True)
    for warning in runs[0].warnings(of_unused_config=True):
        log.warning("%s", warning)
    return 0


def shown(value: object) -> str:
    return ",".join(map(format_value, value if isinstance(value, list) else [value])) or "-"
