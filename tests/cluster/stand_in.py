"""Fugaku's commands, as its manuals describe them. It shares no code with our client.

`stand_in.py STATE COMMAND ARGUMENT...` acts as COMMAND. Jobs really run, on this host: in a clean
environment, under their time limit, and through a real MPI. Files in the folder STATE steer it:

    site.json     the data area, the home folder, the real MPI, and the limits (see limits.py)
    errors        codes, one a line, with which the next calls of pjsub fail
    prologue      while it exists, jobs stay in their prologue, where pjdel is refused
    outage        while it exists, pjstat fails
    mute          the next pjsub accepts its job and then fails
    paused        while it exists, no job starts
    ID.event      `limit` brings a job's time limit forward to now; `fault` kills its node
"""

import ctypes
import fcntl
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parent))
from limits import Watch, family

STATE = Path(sys.argv[1])
SITE = json.loads((STATE / "site.json").read_text())

# Fewest nodes, most nodes, hours. The last is the group that trained Fugaku-LLM.
GROUPS = {
    "small": (1, 384, 72),
    "large": (385, 12288, 24),
    "spot-small": (1, 384, 4),
    "spot-large": (385, 12288, 4),
    "ppu2023": (385, 82944, 165),
}
ERRORS = {
    59: "rscgrp=small does not accept jobs now.",
    68: "The system was reconfigured. Submit the job again.",
    72: "Job exceeded the accept limit: ru-accept.",
    73: "The value is out of range.",
    74: "The default value is invalid.",
    76: "The custom resource is invalid.",
    77: "Too many custom resources.",
    79: "The job violates this site's own check.",
    89: "The function is not supported.",
    90: "Daemon is not present.",
    91: "Internal error.",
    93: "This node is neither a login node nor a management node.",
}
# Hours, CPUs, GiB, jobs of a user.
PARTITIONS = {"mem1": (3, 224, 5001, 5), "mem2": (24, 56, 1500, 1), "gpu1": (3, 72, 181, 5)}
NAME = r"[A-Za-z][A-Za-z0-9._-]{0,62}"
# How long a job that has ended is in neither list.
LIMBO_SECONDS = 0.3
COLUMNS = {
    "jid": "JOB_ID",
    "jnam": "JOB_NAME",
    "st": "ST",
    "ec": "EC",
    "pc": "PC",
    "sn": "SN",
    "ermsg": "REASON",
    "rscg": "RSC_GRP",
}


def fail(message, status=1):
    print(message, file=sys.stderr)
    sys.exit(status)


def refuse(code, message):
    fail(f"[ERR.] PJM {code:04} pjsub {message}")


def jobs(kind):
    found = (json.loads(path.read_text()) for path in STATE.glob("*.job"))
    return sorted((job for job in found if job["kind"] == kind), key=lambda job: job["jid"])


def load(number):
    return json.loads((STATE / f"{number}.job").read_text())


def save(job, **changes):
    job.update(changes)
    draft = STATE / f"{job['jid']}.draft"
    draft.write_text(json.dumps(job))
    draft.replace(STATE / f"{job['jid']}.job")


def note(command, words):
    with (STATE / "calls").open("a") as file:
        file.write(json.dumps([command, *words]) + "\n")


def accept(job, script):
    with (STATE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job["jid"] = 9000 + len(list(STATE.glob("*.job")))
        (STATE / f"{job['jid']}.sh").write_bytes(script)
        save(job, st="QUE", folder=str(Path.cwd()), ended=None)
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    runner = [sys.executable, "-IS", __file__, str(STATE), "run", str(job["jid"])]
    subprocess.Popen(runner, start_new_session=True, **quiet)
    return job["jid"]


def directives(script, prefix):
    """Those after the first line of code are ignored."""
    words = []
    for line in script.decode(errors="replace").splitlines():
        if line.startswith(prefix + " "):
            words += shlex.split(line[len(prefix) :])
        elif line.strip() and not line.startswith("#"):
            break
    return words


def seconds_in(text):
    if not re.fullmatch(r"(\d+:){0,2}\d+", text):
        refuse(1, f"Unknown option or no option argument: {text}.")
    return sum(int(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def pjsub_options(words):
    job = {"kind": "pjm", "-L": {}, "-x": {}, "--mpi": {}, "--llio": {}}
    keys = {
        "-L": {"node", "rscgrp", "elapse", "freq", "eco_state", "retention_state", "proc-openfd"},
        "--mpi": {"proc", "max-proc-per-node"},
        "--llio": {
            "localtmp-size",
            "sharedtmp-size",
            "sio-read-cache",
            "async-close",
            "stripe-count",
        },
    }
    words = iter(words)
    for option in words:
        if option in ("-j", "--restart", "--norestart"):
            job[option] = True
            continue
        value = next(words, None)
        if value is None or option not in (*keys, "-x", "-g", "-N", "-o", "-e"):
            refuse(1, f"Unknown option or no option argument: {option}.")
        if option in ("-g", "-N", "-o", "-e"):
            job[option] = value
            continue
        for key, equals, setting in (pair.partition("=") for pair in value.split(",")):
            if not equals or key not in keys.get(option, {key}):
                refuse(1, f"Unknown option or no option argument: {key}.")
            job[option][key] = setting
    return job


def allocated_shape(text, group):
    size, *suffixes = text.split(":")
    modes = {"torus", "mesh", "noncont"} & set(suffixes)
    strict = {"strict", "strict-io"} & set(suffixes)
    if not re.fullmatch(r"\d+(x\d+){0,2}", size) or len(modes) + len(strict) != len(suffixes):
        refuse(1, f"Unknown option or no option argument: node={text}.")
    shape = [int(side) for side in size.split("x")]
    mode = modes.pop() if modes else "noncont" if GROUPS[group][0] == 1 else "torus"
    if (
        (strict and len(shape) != 3)
        or ("strict-io" in strict and mode != "torus")
        or (GROUPS[group][0] > 1 and mode != "torus")
    ):
        refuse(1, f"Unknown option or no option argument: node={text}.")
    if mode == "torus" and len(shape) == 3:
        unit = (2, 3, 2) if math.prod(shape) <= 384 else (2, 3, 8)
        shape = [step * math.ceil(side / step) for side, step in zip(shape, unit, strict=True)]
    return shape


def check_range(name, value, least, most):
    if value < least:
        refuse(54, f"{name}={value} is less than the lower limit ({least}).")
    if value > most:
        refuse(57, f"{name}={value} is greater than the upper limit ({most}).")


def pjsub(words):
    errors = STATE / "errors"
    if errors.exists() and (codes := errors.read_text().split()):
        errors.write_text("\n".join(codes[1:]))
        refuse(int(codes[0]), ERRORS[int(codes[0])])
    # In a script this option is unknown.
    unchecked = "--no-check-directory" in words
    words = [word for word in words if word != "--no-check-directory"]
    if not (unchecked or Path.cwd().is_relative_to(SITE["data_area"])):
        fail(f"The current directory is not a data area. (directory: {Path.cwd()})")
    path = Path(words[-1])
    script = path.read_bytes()
    job = pjsub_options(directives(script, "#PJM") + words[:-1])
    trial = job.get("-g") == "trial"
    limits, name = job["-L"], job.get("-N", path.name)
    if not (re.fullmatch(NAME, name) and re.fullmatch(NAME, path.name)):
        refuse(1, f"Unknown option or no option argument: {name}.")
    if job.get("-g", "fugaku") == "fugaku":
        refuse(71, "Group not authorized to submit a job: group(59999)")
    if (group := limits.get("rscgrp", "small")) not in GROUPS:
        refuse(58, f"rscgrp={group} does not exist.")
    if trial and not (group.startswith("spot-") and Path.cwd().is_relative_to(SITE["home"])):
        refuse(79, "The group trial works from the home directory, in the spot groups.")
    shape = allocated_shape(limits.get("node", "1"), group)
    seconds = seconds_in(limits.get("elapse", "60"))
    per_node = int(job["--mpi"].get("max-proc-per-node", 1))
    check_range("node", math.prod(shape), *GROUPS[group][:2])
    check_range("elapse", seconds, 60, 3600 * GROUPS[group][2])
    check_range("max-proc-per-node", per_node, 1, 48)
    volumes = job["-x"].get("PJM_LLIO_GFSCACHE", "/vol0004" * trial)
    if (
        not re.fullmatch(r"/vol000[2-6](:/vol000[2-6])*", volumes)
        or limits.get("freq", "2200") not in ("2000", "2200")
        or limits.get("eco_state", "2") not in ("0", "1", "2")
        or limits.get("retention_state", "1") not in ("0", "1")
        or not 1 <= int(job["--llio"].get("stripe-count", 24)) <= 24
        or ("--restart" in job and "--norestart" in job)
        or int(job["--llio"].get("localtmp-size", "0Gi").removesuffix("Gi")) > 87
    ):
        refuse(1, "Unknown option or no option argument: -x, -L or --llio.")
    if sum(not other["ended"] for other in jobs("pjm")) >= SITE["most_jobs"]:
        refuse(72, ERRORS[72])
    job |= {"jnam": name, "rscg": group, "shape": shape, "seconds": seconds, "per_node": per_node}
    number = accept(job, script)
    if (STATE / "mute").exists():
        (STATE / "mute").unlink()
        fail("Connection reset by peer")
    print("[WARN] PJM 0080 pjsub A warning of this site's own.")
    print(f"[INFO] PJM 0000 pjsub Job {number} submitted.")


def pjstat(words):
    if (STATE / "outage").exists():
        fail("[ERR.] PJM 0290 pjstat Daemon is not present.")
    history, items, ids = "-H" in words, None, []
    rest = iter(words)
    for word in rest:
        if word == "--choose":
            items = next(rest).split(",")
        elif word.isdigit():
            ids.append(int(word))
        elif history and re.fullmatch(r"day=\d+", word) and int(word[4:]) <= 90:
            continue
        elif word not in ("-v", "-H"):
            fail(f"[ERR.] PJM 0201 pjstat Unknown option: {word}.")
    if not items or "-v" not in words or set(items) - set(COLUMNS):
        fail("[ERR.] PJM 0201 pjstat This stand-in needs -v and --choose.")
    rows = []
    for job in jobs("pjm"):
        filed = job["ended"] and time.time() > job["ended"] + LIMBO_SECONDS
        if (filed if history else not job["ended"]) and (not ids or job["jid"] in ids):
            widths = {"jnam": 10, "ermsg": 16}
            rows.append([str(job.get(item, "-"))[: widths.get(item)] for item in items])
    for row in [[COLUMNS[item] for item in items], *rows] if rows else []:
        print(" ".join(cell.ljust(10) for cell in row))


def send(number, event):
    (STATE / f"{number}.new").write_text(event)
    (STATE / f"{number}.new").replace(STATE / f"{number}.event")


def pjdel(words):
    known, failed = {str(job["jid"]): job for job in jobs("pjm")}, False
    for number in words:
        if number in known and known[number]["st"] == "RNP":
            state = "is not in the state that pjdel can be accepted"
            print(f"[ERR.] PJM 0113 pjdel Job {number} {state}.", file=sys.stderr)
            failed = True
        elif number in known and not known[number]["ended"]:
            send(number, "delete")
            print(f"[INFO] PJM 0100 pjdel Accepted job {number}.")
        else:
            print(f"[ERR.] PJM 0112 pjdel Job {number} does not exist.", file=sys.stderr)
            failed = True
    sys.exit(failed)


def sbatch(words):
    script = Path(words[-1]).read_bytes()
    given = dict(word.partition("=")[::2] for word in directives(script, "#SBATCH") + words[:-1])
    known = "parsable job-name partition nodes cpus-per-task mem time output no-requeue"
    if unknown := set(given) - {f"--{name}" for name in known.split()}:
        fail(f"sbatch: unrecognized option '{unknown.pop()}'", 255)
    error = "sbatch: error: Batch job submission failed: "
    if (partition := given.get("--partition")) not in PARTITIONS:
        fail(error + "Invalid partition name specified")
    hours, cpus, gib, most_jobs = PARTITIONS[partition]
    seconds = seconds_in(given.get("--time", "0:30:00"))
    if (
        seconds > 3600 * hours
        or int(given.get("--cpus-per-task", 1)) > cpus
        or int(given.get("--mem", "1M").removesuffix("M")) > 1024 * gib
        or given.get("--nodes", "1") != "1"
    ):
        fail(error + "Requested node configuration is not available")
    if sum(job["rscg"] == partition and not job["ended"] for job in jobs("slurm")) >= most_jobs:
        fail(f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{error}Job violates accounting policy")
    job = {"kind": "slurm", "rscg": partition, "seconds": seconds, "-j": True}
    job |= {"jnam": given.get("--job-name", "sbatch"), "-o": given.get("--output", "slurm.out")}
    number = accept(job, script)
    print(number if "--parsable" in given else f"Submitted batch job {number}")


def slurm_state(job):
    if not job["ended"]:
        return "RUNNING" if job["st"] == "RUN" else "PENDING"
    by_code = {1: "CANCELLED by 1000", 11: "TIMEOUT", 20: "NODE_FAIL"}
    return by_code.get(job["pc"], "FAILED" if job["ec"] or job["sn"] else "COMPLETED")


def slurm_table(words, fields, listed):
    options = dict(word.partition("=")[::2] for word in words)
    wanted = options.get("--jobs")
    for job in listed:
        if not wanted or str(job["jid"]) in wanted.split(","):
            values = dict(
                zip(fields, (str(job["jid"]), slurm_state(job), job["jnam"]), strict=True)
            )
            print("|".join(values[field] for field in re.split("[|,]", options["--format"])))


def squeue(words):
    slurm_table(words, ("%i", "%T", "%j"), [job for job in jobs("slurm") if not job["ended"]])


def sacct(words):
    slurm_table(words, ("JobIDRaw", "State", "JobName"), jobs("slurm"))


def scancel(words):
    for number in words:
        send(number, "delete")


def environment_of(job):
    if job["kind"] == "slurm":
        return os.environ | {"SLURM_JOB_ID": str(job["jid"])}
    local, nodes = STATE / f"{job['jid']}.local", math.prod(job["shape"])
    if "localtmp-size" in job["--llio"]:
        local.mkdir()
    return {
        "PATH": f"{STATE / 'compute'}:/usr/bin:/bin",
        "HOME": SITE["home"],
        "TMPDIR": SITE["home"],
        "LD_PRELOAD": SITE["shim"],
        "SHIM_FLOCK": str(STATE / "locks"),
        "PJM_JOBID": str(job["jid"]),
        "PJM_JOBNAME": job["jnam"],
        "PJM_O_WORKDIR": job["folder"],
        "PJM_ENVIRONMENT": "BATCH",
        "PJM_NODE": str(nodes),
        "PJM_MPI_PROC": job["--mpi"].get("proc", str(nodes * job["per_node"])),
        "PJM_LOCALTMP": str(local),
        **{f"PJM_NODE_{axis}": str(side) for axis, side in zip("XYZ", job["shape"], strict=False)},
        **job["-x"],
    }


def signal_job(number):
    for member in family():
        with suppress(ProcessLookupError):
            os.kill(member, number)


def run(words):
    job, event_file = load(words[0]), STATE / f"{words[0]}.event"
    verdicts = {
        None: ("EXT", 0, "-"),
        "limit": ("EXT", 11, "ELAPSE LIMIT EXCEEDED"),
        "fault": ("EXT", 20, "NODE DOWN"),
        "delete": ("CCL", 1, "-"),
        "memory": ("EXT", 12, "MEMORY LIMIT EXCEEDED"),
        "quota": ("EXT", 13, "DISK QUOTA EXCEEDED"),
        # The real site has no code for these two: it fails a call, or loses a storage node.
        "open files": ("EXT", 13, "TOO MANY OPEN FILES"),
        "home": ("EXT", 13, "WROTE IN THE HOME"),
    }
    while (STATE / "paused").exists():
        if event_file.exists():
            return save(job, st="CCL", pc=1, ended=time.time())
        time.sleep(0.05)
    if (STATE / "prologue").exists():
        save(job, st="RNP")
    while (STATE / "prologue").exists():
        time.sleep(0.05)
    watch = Watch(job, SITE) if job["kind"] == "pjm" else None
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1)
    try:
        out = Path(job.get("-o", f"{job['jnam']}.{job['jid']}.out")).open("w")  # noqa: SIM115
    except OSError:
        return save(job, st="EXT", pc=16, ec=0, sn=0, ended=time.time())
    script = subprocess.Popen(
        ["/bin/bash", str(STATE / f"{job['jid']}.sh")],
        env=environment_of(job),
        stdout=out,
        stderr=out if "-j" in job else subprocess.DEVNULL,
    )
    save(job, st="RUN")
    limit, event = time.time() + job["seconds"], None
    while script.poll() is None and event is None:
        time.sleep(0.05)
        event = "limit" if time.time() > limit else None
        event = event or (watch and watch.breach())
        if event_file.exists():
            event = event_file.read_text()
    event = event or (watch and watch.breach(last=True))
    job["peaks"] = watch and watch.peaks
    if event == "limit":
        signal_job(signal.SIGXCPU)
        with suppress(subprocess.TimeoutExpired):
            script.wait(10)
    signal_job(signal.SIGKILL)
    status = script.wait()
    signal_job(signal.SIGKILL)
    shutil.rmtree(STATE / f"{job['jid']}.local", ignore_errors=True)
    state, code, reason = verdicts[event]
    # A script's own status says nothing of a time limit or a fault, so it reads 0 here.
    status = 0 if event else status
    codes = {"pc": code, "ec": max(status, 0), "sn": max(-status, 0)}
    return save(job, st=state, ermsg=reason, ended=time.time(), **codes)


def check_vcoordfile(path, ranks, job):
    places = [line.strip() for line in Path(path).read_text().splitlines()]
    for place in places:
        at = [int(n) for n in place[1:-1].split(",")] if re.fullmatch(r"\([\d,]+\)", place) else []
        inside = len(at) == len(job["shape"]) and all(map(int.__lt__, at, job["shape"]))
        if not inside or places.count(place) > job["per_node"]:
            fail(f"[ERR.] PLE mpiexec The vcoordfile cannot place a process at {place}.", 255)
    if len(places) < ranks:
        fail("[ERR.] PLE mpiexec The vcoordfile has too few lines.", 255)


def mpiexec(words):
    job, options = load(os.environ["PJM_JOBID"]), {}
    while words[0].startswith("-"):
        if words[0] not in ("-n", "-std-proc", "--vcoordfile"):
            fail(f"[ERR.] PLE mpiexec Unknown option {words[0]}.", 255)
        options[words[0]], words = words[1], words[2:]
    most = int(os.environ["PJM_MPI_PROC"])
    if (ranks := int(options.get("-n", most))) > most:
        fail("[ERR.] PLE mpiexec The number of processes exceeds the limit.", 255)
    if "--vcoordfile" in options:
        check_vcoordfile(options["--vcoordfile"], ranks, job)
    with (STATE / f"{job['jid']}.launches").open("a") as launches:
        launches.write(".")
        launch = str(launches.tell())
    output = options.get("-std-proc", "output.%j/%/1000r/%m/stdout")
    for field, value in (("%j", str(job["jid"])), ("%m", launch), ("%/1000r", "0")):
        output = output.replace(field, value)
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    # Ranks' output bypasses the job's log. MPICH needs its own PMI_RANK as well.
    rank = (
        f"export PMIX_RANK=$PMI_RANK PLE_RANK_ON_NODE=$((PMI_RANK % {job['per_node']})); "
        f'exec "$@" > {shlex.quote(output)}.{launch}.$PMI_RANK 2>&1'
    )
    real = SITE["mpiexec"]
    os.execv(real, [real, "-launcher", "fork", "-n", str(ranks), "sh", "-c", rank, "sh", *words])


def llio_transfer(words):
    purge, words = words[0] == "--purge", [word for word in words if word != "--sync"]
    sent = STATE / f"{os.environ['PJM_JOBID']}.sent"
    for path in words[purge:]:
        if not Path(path).is_file() or (purge and path not in sent.read_text().splitlines()):
            fail(f"[ERR.] LLIO llio_transfer Cannot use {path}.")
    if not purge:
        sent.write_text("\n".join(words))


def mpifcc(words):
    """Fujitsu's own options go, and the real MPI's compiler does the rest."""
    real = str(Path(SITE["mpiexec"]).with_name("mpicc"))
    headers = Path(__file__).parents[1] / "collectives" / "fjmpi"
    rest = [word for word in words if not word.startswith(("-N", "-K"))]
    os.execv(real, [real, f"-I{headers}", *rest])


def numactl(words):
    """NUMA nodes 4 to 7 are the compute cores'. This host has no such nodes to bind to."""
    while words[0] in ("-m", "-N"):
        if not re.fullmatch(r"[4-7]([,-][4-7])*", words[1]):
            fail(f"numactl: <{words[1]}> is invalid")
        words = words[2:]
    os.execvp(words[0], words)


if __name__ == "__main__":
    note(sys.argv[2], sys.argv[3:])
    globals()[sys.argv[2]](sys.argv[3:])
