# Usage: FOLDER TARGET. HAMi's image has one libvgpu.so in FOLDER, with its version after the name.
set -eu
target=$2
set -- "$1"/libvgpu.so*
# Running containers have the old file mapped, so it is replaced and never written over.
if ! cmp -s "$1" "$target"; then
  cp "$1" "$target.new"
  chmod 755 "$target.new"
  mv -f "$target.new" "$target"
fi
