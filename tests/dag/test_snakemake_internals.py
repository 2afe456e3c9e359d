"""Snakemake still has every undocumented name that we use. Run this first when upgrading it."""

import json

from tests.workflow.project import Project

# As reached from `workflow`, with `rule` one of its rules.
WHILE_LOADING = [
    *(f"workflow.{name}" for name in ("_onstart", "_onsuccess", "_onerror", "_prepare_dag")),
    *(f"workflow.{name}" for name in ("check", "localrules", "is_main_process", "_rules['a']")),
    *(f"workflow.{name}" for name in ("config", "configfiles", "overwrite_configfiles")),
    "workflow.output_settings.dryrun",
    "workflow.config_settings.configfiles",
    "workflow.config_settings.config_args",
    "workflow.resource_settings.default_resources",
    "workflow.resource_settings.overwrite_resources",
    "workflow.resource_settings.overwrite_threads",
    "workflow.modifier_stack[0].globals",
    "workflow.modifier.path_modifier.replace_prefix",
    "workflow.modifier.rule_proxies._rules['a'].rule",
    "workflow._localrules",
    *(f"rule.{name}" for name in ("norun", "shellcmd", "run_func")),
    *(f"__import__('snakemake').shell._process_{end}" for end in ("prefix", "suffix")),
    "rule.module_globals",
    "rule.ruleinfo.resources[1]",
    "rule.resources.update",
    "rule.resources['_cores'].is_evaluable",
    "rule.resources['_cores'].value",
    "__import__('snakemake.resources').resources.Resources.from_mapping({'a': 1})['a'].raw",
    "__import__('snakemake.io').io.apply_wildcards",
]
AT_START = [
    "workflow.local_exec",
    "workflow.executor_plugin.name",
    "workflow.persistence.incomplete",
    *(f"workflow.dag.{name}" for name in ("bfs", "update_needrun", "needrun_jobs")),
    "workflow._build_dag",
    "workflow.dag.finish",
    "workflow.execution_settings.no_hooks",
    "workflow.scheduler._schedule_reevalutation",
    "workflow.scheduler._open_jobs.release",
    "{each.name: 1 for each in logger.handlers}['DefaultStreamHandler']",
    "rule.snakefile",
    "workflow.persistence._code_changed",
    "workflow.persistence._input_changed",
]
SNAKEFILE = f"""
import json

def note_missing(names):
    scope = {{"logger": logger, "workflow": workflow, "rule": workflow.get_rule("a")}}
    for name in names:
        try:
            eval(name, scope)
        except Exception:
            MISSING.append(name)

rule a:
    output: touch("done")
    resources: mem_mb=1

MISSING = []
note_missing({[*WHILE_LOADING, "workflow.no_such_name"]!r})

onstart:
    note_missing({AT_START!r})
    with open("missing.json", "w") as file:
        json.dump(MISSING, file)
"""


def test_every_private_name_exists(workdir):
    (workdir / "Snakefile").write_text(SNAKEFILE)
    Project(workdir).python("snakemake", "--cores", "1")
    missing = json.loads((workdir / "missing.json").read_text())
    assert missing == ["workflow.no_such_name"], (
        "Snakemake has changed under the code that uses it."
    )
