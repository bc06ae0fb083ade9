{{/*
Helpers that read files/generated, which `make chart` writes from the Python source. The reasons for what those files
say are in that source. Like every comment on a helper in this chart, these begin with its arguments, which it takes as
a list. "root" is Helm's top-level object, and a helper that names no arguments takes the root alone.
*/}}

{{/*
(data, values): the data as JSON, with each ${key} replaced by that key's value. A text can replace part of a text. Any
other value replaces a whole one.
*/}}
{{- define "tonnage.fill" -}}
{{- $json := toJson (first .) }}
{{- range $key, $value := last . }}
  {{- /* With its dollar signs escaped, a value cannot be taken for a placeholder. */}}
  {{- $encoded := toJson $value | replace "$" `\u0024` }}
  {{- if kindIs "string" $value }}
    {{- $json = replace (printf "${%s}" $key) (substr 1 (sub (len $encoded) 1 | int) $encoded) $json }}
  {{- else }}
    {{- $json = replace (printf `"${%s}"` $key) $encoded $json }}
  {{- end }}
{{- end }}
{{- $json }}
{{- end }}

{{/*
(effective settings, items): as JSON, the items whose `onlyIf` and `unless` allow them, without those two keys.
tonnage_cli.manifests.conditions defines them.
*/}}
{{- define "tonnage.select" -}}
{{- $settings := first . }}
{{- $selected := list }}
{{- range last . }}
  {{- if and (or (not .onlyIf) (include "tonnage.holds" (list $settings .onlyIf))) (not (include "tonnage.holds" (list $settings .unless))) }}
    {{- $selected = append $selected (omit . "onlyIf" "unless") }}
  {{- end }}
{{- end }}
{{- toJson $selected }}
{{- end }}

{{/* (effective settings, condition): not empty if one of the condition's alternatives holds. */}}
{{- define "tonnage.holds" -}}
{{- $settings := first . }}
{{- range $alternative := last . }}
  {{- $holds := true }}
  {{- range $path, $wanted := $alternative }}
    {{- $value := index $settings (splitList "." $path | first) (splitList "." $path | last) }}
    {{- $holds = and $holds (has $wanted (kindIs "slice" $value | ternary $value (list $value))) }}
  {{- end }}
  {{- if $holds }}holds{{ end }}
{{- end }}
{{- end }}

{{/* As JSON, the settings that the services will run with: the settings file, over the services' defaults. */}}
{{- define "tonnage.effectiveSettings" -}}
{{- $settings := .Files.Get "files/generated/defaults.yaml" | fromYaml }}
{{- $file := include "tonnage.settings" . | fromYaml }}
{{- range $name, $section := $settings }}
  {{- range $key, $value := get $file $name | default dict }}{{ $_ := set $section $key $value }}{{ end }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{/*
As JSON, two namespace selectors: `reviewedNamespaces` leaves out the exempt namespaces, and `tenantNamespaces` the
system's as well.
*/}}
{{- define "tonnage.namespaceSelectors" -}}
{{- $data := .Files.Get "files/generated/namespaces.yaml" | fromYaml }}
{{- $admission := (include "tonnage.effectiveSettings" . | fromJson).admission }}
{{- $exempt := $admission.ignoreNamespaces }}
{{- $selectors := dict }}
{{- range $name, $leftOut := dict "reviewedNamespaces" $exempt "tenantNamespaces" (concat $exempt $admission.systemNamespaces) }}
  {{- $expressions := list $data.notLabelledExempt }}
  {{- with $leftOut }}
    {{- $expressions = append $expressions (include "tonnage.fill" (list $data.notNamed (dict "names" .)) | fromJson) }}
  {{- end }}
  {{- $_ := set $selectors $name (dict "matchExpressions" $expressions) }}
{{- end }}
{{- toJson $selectors }}
{{- end }}

{{/* A list of strings, given alone, as a CEL literal. */}}
{{- define "tonnage.cel" -}}
[{{ range $index, $text := . }}{{ if $index }}, {{ end }}{{ toJson $text }}{{ end }}]
{{- end }}
