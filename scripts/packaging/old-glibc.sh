# shellcheck shell=bash
# Sourced from the root of the checkout: makes cargo link against glibc 2.28, if scripts/test has
# installed it. A change of linker rebuilds everything, so such builds get a directory of their own.
OLD_GLIBC_SYSROOT=${ROCSYS_TOOLS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rocsys-tools}
OLD_GLIBC_SYSROOT+=/glibc-2.28/x86_64-conda-linux-gnu/sysroot
if [[ -d $OLD_GLIBC_SYSROOT ]]; then
  export OLD_GLIBC_SYSROOT
  export CC_x86_64_unknown_linux_gnu=$PWD/scripts/packaging/old-glibc-cc
  export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$CC_x86_64_unknown_linux_gnu
  export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target/old-glibc}
fi
