"""Compiles the C kernels when the package is installed or a wheel is built."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel":
            return
        root = Path(self.root).resolve()
        # Run by path: importing the package needs PyTorch, which a build environment lacks.
        build = runpy.run_path(str(root / "fugaku_llm" / "kernels" / "build.py"))
        try:
            libraries = build["build_all"]()
        except build["BuildError"] as error:
            raise SystemExit(str(error)) from None
        if version == "editable":
            return
        for library in libraries:
            build_data["force_include"][str(library)] = str(library.relative_to(root))
        # The libraries use no Python API, so one wheel serves every Python on the platform.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
