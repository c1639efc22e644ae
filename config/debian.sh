# shellcheck shell=bash
# The part of ./setup that knows Debian: what to install and what to fetch.
# shellcheck disable=SC2034,SC2154 # variables are shared with ./setup

build_packages=(gcc g++ make autoconf automake libtool pkg-config dpkg-dev
    libucx-dev ucx-utils libssl-dev)
[[ $(uname -m) != x86_64 ]] || build_packages+=(libipsec-mb-dev)
mpi_packages=(openmpi-bin libopenmpi-dev libibverbs-dev iproute2 hostname procps)
test_packages=(libgtest-dev clang libclang-rt-dev clang-format clang-tidy shellcheck git
    openssl nftables mpich libmpich-dev python3-mpi4py gfortran acl libmunge2 liblz4-1 libreadline8)
deb_packages=(build-essential debhelper libopenmpi-dev libmpich-dev)
bench_packages=(python3-venv hpcc wireguard-go wireguard-tools)
cipher_packages=(android-libboringssl-dev libsodium-dev libcrypto++-dev libjemalloc2)
verbs_packages=(qemu-system-x86 kmod cpio xz-utils ibverbs-providers)

need_packages() {
    local package missing=() as_root=()

    if [[ ! -e /etc/debian_version ]]; then
        say "not Debian, so nothing is installed. Needed, by Debian's names: $*"
        return
    fi

    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>&1) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "ask root to run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "installing ${missing[*]}"
    quietly "${as_root[@]}" apt-get update
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends "${missing[@]}"
}

release() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# private_apt TYPE RELEASE: points apt-get and apt-cache, for the rest of this shell,
# at one release on the machine's own mirror. Its apt settings and lists stay as
# they are, and apt checks Debian's signatures as usual.
private_apt() {
    local state=$build/apt/$1-$2 mirror keyring

    # shellcheck disable=SC2016 # apt expands these
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
        "Release: $(release)" "Component: main" | sed -n 1p)
    [[ -n $mirror ]] || die "apt has no mirror of $(release) to fetch from"
    keyring=$(find /usr/share/keyrings -name "$(sed -n 's/^ID=//p' /etc/os-release)-archive-keyring.gpg")

    mkdir -p "$state/lists/partial"
    echo "$1 [signed-by=$keyring] $mirror $2 main" >"$state/sources.list"
    apt_options=(-o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state" -o Dir::State::Status=/dev/null)
    quietly apt-get "${apt_options[@]}" update --error-on=any
}

# unpack FOLDER PACKAGE...: the files of packages, without installing them.
unpack() {
    local package

    rm -rf "$1"
    mkdir -p "$1"
    quietly env -C "$1" apt-get "${apt_options[@]}" download "${@:2}"
    for package in "$1"/*.deb; do
        dpkg-deb --extract "$package" "$1"
        rm "$package"
    done
}

# unpack_ucx_source RELEASE VERSION: sets ucx_source.
unpack_ucx_source() {
    ucx_source=$build/ucx-$2
    [[ ! -d $ucx_source ]] || return 0

    say "fetching the source of UCX $2"
    private_apt deb-src "$1"
    quietly env -C "$build/apt" apt-get "${apt_options[@]}" source --download-only "ucx=$2"
    rm -rf "$ucx_source.part"
    quietly dpkg-source --no-copy --extract "$build/apt/ucx_$2.dsc" "$ucx_source.part"
    mv "$ucx_source.part" "$ucx_source"
}

fetch_ucx_source() {
    [[ -e /etc/debian_version && $ucx_prefix == /usr ]] ||
        die "set UCX_SOURCE to the unpacked source of the UCX in $ucx_prefix"
    # shellcheck disable=SC2016 # dpkg expands this
    unpack_ucx_source "$(release)" "$(dpkg-query -W -f '${source:Version}' libucx-dev)"
}

# Debian 12's intel-ipsec-mb uses VAES only together with AVX-512. On the CPUs that
# have just the first, Debian 13's is twice as fast and needs nothing but libc, so it
# goes into the installed tree. Without it the build is only slower.
fetch_newer_ipsecmb() {
    [[ $(release) == bookworm && ! -e $install/include/intel-ipsec-mb.h ]] || return 0
    grep -qw vaes /proc/cpuinfo && ! grep -qw avx512f /proc/cpuinfo || return 0

    say "fetching Debian 13's intel-ipsec-mb, which uses VAES on this CPU"
    if (private_apt deb trixie && unpack "$build/ipsecmb" libipsec-mb2 libipsec-mb-dev); then
        mkdir -p "$install/lib" "$install/include"
        cp -a "$build"/ipsecmb/usr/lib/*/libIPSec_MB.so* "$install/lib"
        cp "$build/ipsecmb/usr/include/intel-ipsec-mb.h" "$install/include"
    else
        say "going on with Debian 12's, at half the speed"
    fi
    rm -rf "$build/ipsecmb"
}

# The kernel and busybox of the verbs test bed.
fetch_guest_files() {
    local kernel

    [[ -e /etc/debian_version && $(uname -m) == x86_64 && ! -d $build/guest ]] || return 0
    say "fetching a kernel for the RDMA guests"
    private_apt deb "$(release)"
    kernel=$(apt-cache "${apt_options[@]}" depends linux-image-amd64 | sed -n 's/.*Depends: //p')
    unpack "$build/guest.part" busybox-static "$kernel"
    mv "$build/guest.part" "$build/guest"
}

# Only unpacked, because installing these would start their daemons.
fetch_slurm() {
    [[ -e /etc/debian_version && ! -d $build/slurm ]] || return 0
    say "fetching Slurm"
    private_apt deb "$(release)"
    unpack "$build/slurm.part" slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge
    mv "$build/slurm.part" "$build/slurm"
}
