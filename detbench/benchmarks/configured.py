"""The options of the benchmarks whose rules a TOML config can change: KITTI's and nuScenes'."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from detbench.base.files import PathLike
from detbench.base.parallel import cached_property
from detbench.data.layout import Layout, overlay
from detbench.formats.settings import read_config
from detbench.pipeline.options import Options, option

# The key of a config that says the same as an option.
_KEYS = {"text_format": "format", "no_levels": "levels", "classes": "classes"}


@dataclass(frozen=True, kw_only=True)
class ConfiguredOptions(Options):
    """Options with a `config`, which is read as `config_type`. A flag outranks the config."""

    config_type: ClassVar[type]

    config: PathLike | dict[str, object] | None = option(
        None, Path, "TOML with your own classes, thresholds or conventions."
    )

    @cached_property
    def stated_config(self) -> dict[str, Any]:
        return read_config(self.config, self.config_type)

    @property
    def settings(self) -> Any:
        """The config, with the options laid over it."""
        raise NotImplementedError

    def states(self, name: str) -> bool:
        return super().states(name) or _KEYS.get(name) in self.stated_config

    def layouts(self) -> tuple[Layout, Layout]:
        (labels, results), settings = super().layouts(), self.settings
        return overlay(settings.labels, labels), overlay(settings.results, results)

    def class_rules(self, known: dict[str, Any], default: Any) -> dict[str, Any]:
        """The rules of the classes to score. Unless a config lists them, any class may be named."""
        if "classes" in self.stated_config or not self.classes:
            return {name: known[name] for name in self.among(known)}
        wanted = {name.casefold(): name for name in self.classes}
        official = {name: rule for name, rule in known.items() if wanted.pop(name.casefold(), None)}
        return official | dict.fromkeys(wanted.values(), default)
