#!/usr/bin/env bash
# Builds the compute nodes' environment of this fugaku-llm: FOLDER, and FOLDER.tar for staging.
# Run it on a node of their architecture. Only the first run needs the network; see docs/clusters.md.
set -euo pipefail

fail() {
  echo "error: $*" >&2
  exit 1
}

if [ $# != 1 ] || [[ $1 == -* ]]; then
  echo "usage: $0 FOLDER" >&2
  exit 2
fi
checkout=$(cd "$(dirname "$0")/.." && pwd)
prefix=$(realpath -m -- "$1")
tools=$prefix.tools
python=$prefix/bin/python
machine=$(uname -m)

# conda's compilers and pip's scripts write the path into places that have no quoting.
[[ $prefix =~ ^[A-Za-z0-9._/+-]+$ ]] ||
  fail "$prefix: use a path of letters, digits, '.', '_', '+' and '-'."
[ "$machine" = "${ARCHITECTURE:-aarch64}" ] ||
  fail "this node is $machine. Run this on the login node arm1 or in a job," \
    "or set ARCHITECTURE=$machine if the compute nodes are like it."
[ -d "$tools" ] || [ -z "$(ls -A "$prefix" 2>/dev/null)" ] ||
  fail "$prefix holds something else. Name a new folder."

# Nothing of the user's own Python may leak in, and caches stay out of the small home directory.
unset PYTHONPATH PYTHONHOME
export PYTHONNOUSERSITE=1 PIP_NO_CACHE_DIR=1 MAMBA_ROOT_PREFIX=$tools/mamba TMPDIR=$tools/tmp
mkdir -p "$TMPDIR"
cd "$tools"
if [ ! -d "$checkout/fugaku_llm" ]; then
  # This is an installed package, which holds all that its checkout did.
  rm -rf source && mkdir source
  tar --create --directory "$checkout/../.." --exclude _workflow --exclude __pycache__ \
    --exclude lib fugaku_llm snakemake_executor_plugin_pjm | tar --extract --directory source
  cp -R "$checkout/." source
  checkout=$tools/source
fi
pip() { "$python" -m pip --disable-pip-version-check "$@"; }

if [ ! -e interpreter.done ]; then
  echo "== Python and a compiler, from conda-forge"
  if ! mamba=$(type -P micromamba); then
    curl --fail --silent --show-error --location \
      "https://micro.mamba.pm/api/micromamba/linux-${machine/x86_64/64}/latest" |
      tar -xj bin/micromamba
    mamba=$tools/bin/micromamba
  fi
  create() { "$mamba" create --yes --quiet --no-rc --channel conda-forge --prefix "$@"; }
  create "$prefix" "python=${PYTHON_VERSION:-3.11}" pip
  # The kernels need GCC 10, which an enterprise Linux may lack.
  [ -n "${CC:-}" ] || create "$tools/gcc" "gcc=13"
  touch interpreter.done
fi
kernel_compiler=${CC:-$tools/gcc/bin/gcc}

wanted() { cat "$checkout/pyproject.toml" "$checkout/constraints.txt"; }
if ! wanted | cmp --quiet - installed.txt; then
  echo "== Dependencies"
  "$python" - "$checkout/pyproject.toml" >requirements.txt <<'PYTHON'
import sys, tomllib

with open(sys.argv[1], "rb") as file:
    content = tomllib.load(file)
project = content["project"]
extras = [line for name in ("gguf", "mpi", "tasks") for line in project["optional-dependencies"][name]]
print(*project["dependencies"], *extras, *content["build-system"]["requires"], "cython", "setuptools", sep="\n")
PYTHON
  # PyPI's build would bring 2.4 GB of CUDA, for every node to unpack in every job.
  pip install --no-deps --index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}" \
    "$(grep '^torch==' requirements.txt)"
  # The same versions as on the login node, and as in the tests.
  cp "$checkout/constraints.txt" .
  pip install --prefer-binary --constraint constraints.txt --requirement requirements.txt
  rm -f mpi4py-*.tar.gz
  pip download --no-deps --no-build-isolation --no-binary mpi4py "$(grep '^mpi4py' constraints.txt)"
  wanted >installed.txt
fi

echo "== fugaku-llm and its kernels"
CC=$kernel_compiler pip install --no-index --no-deps --no-build-isolation --force-reinstall "$checkout"

if ! mpi_compiler=$(type -P "${MPICC:-mpifcc}"); then
  echo "warning: there is no ${MPICC:-mpifcc} here, so mpi4py is not built for the site's MPI." \
    "Run this command again in a job. It will need no network." >&2
elif [ "$(cat mpi4py.done 2>/dev/null)" != "$mpi_compiler" ]; then
  echo "== mpi4py, with $mpi_compiler"
  # mpi4py's own settings for Fujitsu's: clang mode, no large pages, and libmpi loaded globally.
  [ "${mpi_compiler##*/}" != mpifcc ] || export MPI4PY_BUILD_MPICFG=fujitsu-mpi
  MPICC=$mpi_compiler pip install --no-index --no-deps --no-build-isolation --force-reinstall \
    mpi4py-*.tar.gz
  echo "$mpi_compiler" >mpi4py.done
fi
if [ "${mpi_compiler##*/}" = mpifcc ]; then
  echo "== The topology query"
  MPICC=$mpi_compiler "$python" -P -m fugaku_llm.collectives.tofu.fjmpi_build ||
    echo "warning: jobs will go by their shape, and not by how they are wired." >&2
fi

echo "== Trying it out"
"$python" -P -m fugaku_llm.diagnostics.probe --record || fail "the environment does not work here."

echo "== Packing"
tar --create --directory "$prefix" --file "$prefix.tar.tmp" \
  --exclude '*/site-packages/torch/include' --exclude '*.a' .
mv "$prefix.tar.tmp" "$prefix.tar"
echo "Done. Add this to your config, then run \`fugaku-llm doctor CONFIG --smoke\`:"
echo "site: {environment: $prefix.tar}"
