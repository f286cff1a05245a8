"""The settings in luigi.cfg. The file is Luigi's, and Luigi parses it while it is being imported."""

import configparser
import logging
import sys
from pathlib import Path

from pipeline.runtime.errors import PipelineError

log = logging.getLogger("reelcap")


def explain_refusal(error: configparser.Error | UnicodeDecodeError) -> str:
    """Return a message that says why Luigi refused its configuration file, and how to fix the file."""
    match error:
        case configparser.MissingSectionHeaderError() if error.line.startswith("\ufeff"):
            return f"{error.source} starts with a byte-order mark. Save it as UTF-8 without one."
        case configparser.MissingSectionHeaderError():
            return f"{error.source}, line {error.lineno}: a section must come first. Start with [reelcap]."
        case configparser.DuplicateOptionError():
            return (
                f"{error.source}, line {error.lineno}: [{error.section}] sets {error.option} twice. Keep one."
            )
        case configparser.DuplicateSectionError():
            return f"{error.source}, line {error.lineno}: there is a second [{error.section}]. Merge the two."
        case configparser.ParsingError():
            line_number = error.errors[0][0]
            return f"{error.source}, line {line_number}: write it as name = value, or put # before it."
    return "luigi.cfg is not UTF-8 text. Save it as UTF-8, without a byte-order mark."


try:
    import luigi
except (configparser.Error, UnicodeDecodeError) as refusal:
    sys.exit(f"Error: {explain_refusal(refusal)}")


def log_config_files() -> None:
    """Name the files that Luigi read its configuration from, if there are any. Later ones win."""
    paths = (Path(path).absolute() for path in luigi.configuration.get_config()._config_paths)
    if files := dict.fromkeys(str(path) for path in paths if path.is_file()):
        log.info("Settings are read from %s.", " and ".join(files))


def config_sections() -> dict[str, dict[str, str]]:
    """Return the values in Luigi's configuration, by section and name."""
    config = luigi.configuration.get_config()
    if hasattr(config, "data"):  # Luigi is set to read TOML.
        return config.data

    def value(section: str, name: str) -> str:
        try:
            # In [slurm], % belongs to Slurm and $ to the shell.
            return config.get(section, name, raw=section == "slurm")
        except configparser.InterpolationSyntaxError:  # The value has a % that refers to no other setting.
            return config.get(section, name, raw=True)
        except configparser.InterpolationError as error:
            raise PipelineError(f"luigi.cfg: {error.message}. Define it, or write the value out.") from error

    # `config.items` would add the names of [DEFAULT] to every section.
    return {
        section: {name: value(section, name) for name in names} for section, names in config._sections.items()
    }
