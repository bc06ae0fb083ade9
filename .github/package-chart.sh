#!/bin/sh
# Usage: REGISTRY TAG FOLDER. Packages the chart so that it installs REGISTRY's image with no further value.
set -eu
registry=$1 tag=$2 folder=$3
chart=$(dirname "$0")/../charts/tonnage

if ! printf %s "$registry" | tr '\n' ' ' | grep -Eqx '[a-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*'; then
  echo "Set the repository variable REGISTRY to a host and a path in lower case, such as registry.example/tonnage." >&2
  exit 1
fi
for field in version appVersion; do
  version=$(sed -n "s/^$field: //p" "$chart/Chart.yaml")
  if [ "$tag" != "v$version" ]; then
    echo "The tag is $tag, but the $field in Chart.yaml is $version." >&2
    exit 1
  fi
done

mkdir -p "$folder/source"
cp -R "$chart/." "$folder/source"
sed "s|^  repository: tonnage\$|  repository: $registry/tonnage|" "$chart/values.yaml" > "$folder/source/values.yaml"
helm package "$folder/source" --destination "$folder"
