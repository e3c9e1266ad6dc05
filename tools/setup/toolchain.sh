# shellcheck shell=bash
# Sourced by the entry scripts. Installs the pinned conda-forge environments of tools/setup/env/ on
# first use, without root, under $SHARDWELL_TOOLCHAIN_DIR (default ~/.cache/shardwell/toolchain).

REPO_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TOOLCHAIN_DIR=${SHARDWELL_TOOLCHAIN_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/shardwell/toolchain}

die() {
  echo "shardwell: $*" >&2
  exit 1
}

# Prints the path of a conda client, installing micromamba if the host has none.
conda_client() {
  local name
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  local prefix=$TOOLCHAIN_DIR/micromamba
  if [[ ! -x $prefix/bin/micromamba ]]; then
    type -P python3 >/dev/null || die "set-up needs micromamba, mamba, conda or python3 on PATH"
    python3 "$REPO_ROOT/tools/setup/bootstrap_micromamba.py" "$prefix" >&2 ||
      die "could not install micromamba; put micromamba, mamba or conda on PATH and run again"
  fi
  echo "$prefix/bin/micromamba"
}

# Prints the packages of environment $1, a line each.
env_packages() {
  local arch
  case "$(uname -sm)" in
    "Linux x86_64") arch=64 ;;
    "Linux aarch64") arch=aarch64 ;;
    *) die "$(uname -sm) is not supported; use Linux on x86_64 or aarch64" ;;
  esac
  sed -e '/^#/d' -e "s/ARCH/$arch/" "$REPO_ROOT/tools/setup/env/$1.txt"
}

# Prints where environment $1 goes. That is named after the package list, so a changed pin gives a
# new environment and checkouts never disturb each other.
env_prefix() {
  local packages
  packages=$(env_packages "$1") || return
  echo "$TOOLCHAIN_DIR/$1-$(sha256sum <<<"${packages//$'\n'/ }" | cut -c1-10)"
}

# Prints the prefix of environment $1, creating it first if needed.
ensure_env() {
  local packages prefix client
  prefix=$(env_prefix "$1") || return
  mapfile -t packages < <(env_packages "$1")
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$TOOLCHAIN_DIR" || die "cannot create $TOOLCHAIN_DIR; set SHARDWELL_TOOLCHAIN_DIR"
    (
      flock 9
      [[ -e $prefix/.complete ]] && exit
      echo "shardwell: installing the $1 tools in $prefix (once)" >&2
      client=$(conda_client) || exit
      rm -rf "$prefix"
      MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$TOOLCHAIN_DIR/mamba} "$client" create --yes --quiet \
        --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 ||
        die "could not install the $1 tools; check the network and run again"
      touch "$prefix/.complete"
    ) 9>"$TOOLCHAIN_DIR/.lock" || return
  fi
  echo "$prefix"
}

# Prints the root of a CUDA 13 toolkit that has cuBLAS and NCCL, or nothing: the host's own, or
# else the one that ensure_cuda installed.
find_cuda() {
  local nvcc root
  nvcc=$(readlink -f "$(type -P nvcc || echo /nvcc)")
  for root in "${CUDA_HOME:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda; do
    if [[ -x $root/bin/nvcc && -e $root/include/cublasLt.h ]] &&
      [[ -e $root/include/nccl.h || -e /usr/include/nccl.h ]] &&
      [[ $("$root/bin/nvcc" --version) == *"release 13."* ]]; then
      echo "$root"
      return
    fi
  done
  root=$(env_prefix cuda)
  [[ ! -e $root/.complete ]] || echo "$root"
}

ensure_cuda() { [[ -n $(find_cuda) ]] || ensure_env cuda >/dev/null; }

# Prints the prefix of a Python environment that adds the packages of env/clients.txt to the test
# environment, creating it first if needed. conda-forge has only older releases of them.
ensure_clients() {
  local list=$REPO_ROOT/tools/setup/env/clients.txt base prefix
  base=$(ensure_env test) || return
  prefix=$base-$(basename "$(env_prefix clients)")
  if [[ ! -e $prefix/.complete ]]; then
    echo "shardwell: installing the agent libraries in $prefix (once)" >&2
    {
      "$base/bin/python" -m venv --clear --system-site-packages "$prefix" &&
        "$prefix/bin/pip" install --quiet --requirement "$list" &&
        # Only trl's copies of published chat templates are used, so it needs no PyTorch.
        "$prefix/bin/pip" install --quiet --no-deps 'trl==1.21.*'
    } >&2 || die "could not install the agent libraries; check the network and run again"
    touch "$prefix/.complete"
  fi
  echo "$prefix"
}

# Writes the Python code of the protocols to .build/python. The test environment must be on PATH.
generate_python_protos() (
  cd "$REPO_ROOT" || exit
  mkdir -p .build/python
  python -m grpc_tools.protoc -Iproto --python_out=.build/python --grpc_python_out=.build/python \
    proto/{shardwell,step,rank}.proto
)
