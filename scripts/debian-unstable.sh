# Sourced with $work set to a folder of its own. Gives `unpack PACKAGE...`, which puts Debian unstable's files under
# $work/root and installs nothing, and `loader`, a prefix for programs that load them. `unpack` leaves out the files
# that match a pattern in the array `unwanted`.

# shellcheck disable=SC2016  # apt expands it
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p || true)}
: "${mirror:?apt has no Debian mirror; set DEBIAN_MIRROR or ROCM_PATH}"
mkdir -p "$work/lists/partial" "$work/debs"
chmod 755 "$work"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" >"$work/sources.list"
apt=(-o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::Cache=$work"
    -o "Dir::State::lists=$work/lists" -o Dir::State::status=/dev/null)
apt-get -qq "${apt[@]}" update

unpack() {
    (cd "$work/debs" && apt-get -qq "${apt[@]}" download "$@")
    mkdir -p "$work/root"
    for package in "$work"/debs/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x -C "$work/root" "${unwanted[@]/#/--exclude=}"
    done
}

# Those libraries need a newer C library than most hosts have, so programs start under the one that came with them.
lib=$work/root/usr/lib/x86_64-linux-gnu
loader=("$lib/ld-linux-x86-64.so.2" --library-path "$lib:/usr/lib/x86_64-linux-gnu")
