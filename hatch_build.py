"""Compiles the C libraries when the package is installed or a wheel is built."""

import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def _build_libraries(root: Path) -> list[Path]:
    # The package's own __init__ may import what a build environment lacks.
    package = ModuleType("fugaku_llm")
    package.__path__ = [str(root / "fugaku_llm")]
    with patch.dict(sys.modules, fugaku_llm=package):
        from fugaku_llm.collectives.build import build_executor
        from fugaku_llm.compiler import BuildError
        from fugaku_llm.kernels.build import build_all

        try:
            return [*build_all(), build_executor()]
        except BuildError as error:
            raise SystemExit(str(error)) from None


class LibrariesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel":
            return
        root = Path(self.root).resolve()
        libraries = _build_libraries(root)
        if version == "editable":
            return
        for library in libraries:
            build_data["force_include"][str(library)] = str(library.relative_to(root))
        # The libraries use no Python API, so one wheel serves every Python on the platform.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
