# shellcheck shell=bash
# The start of each test that tests/release/run runs.
set -eEuo pipefail
trap 'echo "$0: line $LINENO failed: $BASH_COMMAND" >&2' ERR
(($$ == 1)) || { echo "run it as: tests/release/run ${0##*/}" >&2 && exit 2; }
# shellcheck source=tests/systemd/guest/checks.sh
. tests/systemd/guest/checks.sh

ip link set lo up
work=$(mktemp -d)
mount -t tmpfs work "$work"
trap 'cd / && umount --lazy "$work" && rmdir "$work"' EXIT

# debian_root FOLDER: a Debian 12 to chroot into, whose changes are thrown away.
debian_root() {
    mkdir "$1"{,.upper,.work}
    mount -t overlay overlay "$1" -o "lowerdir=$CERTKEEPER_TEST_CACHE/vm/root,upperdir=$1.upper,workdir=$1.work"
    mount -t proc proc "$1/proc"
    mount -t tmpfs shm "$1/dev/shm"
}
