# shellcheck shell=bash

# shellcheck disable=SC2034 # for the scripts that source this one
VERBS_BUILD_PACKAGES=(libibverbs-dev librdmacm-dev libclang-dev pkg-config)

# Installs those of the named Debian packages that are missing.
need_packages() {
    local missing=() as_root=() package
    for package in "$@"; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" timeout 120 apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive timeout 600 \
        apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# Installs a package of conda-forge's in a folder of its own, unless it is there.
need_conda_package() {
    [[ ! -e $1/installed ]] || return 0
    command -v micromamba >/dev/null || { echo "the tests need micromamba, to install ${*: -1}" >&2; return 1; }
    timeout 300 micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
    touch "$1/installed"
}
