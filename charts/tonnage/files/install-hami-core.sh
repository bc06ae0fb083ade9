# Usage: FOLDER TARGET. HAMi's image has one libvgpu.so in FOLDER, with its version after the name.
# Each version gets a file of its own, named by its checksum, and TARGET is a link to the newest. A container is given
# the file and not the link, so after a restart it still has the version that wrote its cache.
set -eu
target=$2
set -- "$1"/libvgpu.so*
checksum=$(sha256sum < "$1")
version=$target.$(printf %.12s "$checksum")
# Running containers have a file mapped, so it is replaced and never written over.
if ! cmp -s "$1" "$version"; then
  cp "$1" "$version.new"
  chmod 755 "$version.new"
  mv -f "$version.new" "$version"
fi
ln -sf "${version##*/}" "$target.new"
mv -f "$target.new" "$target"
