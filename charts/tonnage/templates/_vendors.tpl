{{/*
As JSON, each vendor section that is on: its keys from deviceConfig, overridden by those of the settings. As in HAMi, a
deviceConfig turns off the sections that are not named.
*/}}
{{- define "tonnage.vendorSections" -}}
{{- $file := include "tonnage.deviceConfig" . | fromJson }}
{{- $sections := dict }}
{{- $hasAnySection := false }}
{{- range $name, $_ := (.Files.Get "files/generated/vendors.yaml" | fromYaml).sections }}
  {{- $hasAnySection = or $hasAnySection (hasKey $file $name) }}
  {{- $named := or (not $.Values.deviceConfig) (not (empty (get $file $name))) (hasKey $.Values.settings $name) }}
  {{- if and $named (not (has $name (dig "devices" "disabled" list $.Values.settings))) }}
    {{- $section := dict }}
    {{- range $source := list (get $file $name) (get $.Values.settings $name) }}
      {{- if kindIs "slice" $source }}{{ $source = dict "configs" $source }}{{ end }}
      {{- range $key, $value := $source | default dict }}
        {{- if not (kindIs "invalid" $value) }}{{ $_ := set $section $key $value }}{{ end }}
      {{- end }}
    {{- end }}
    {{- $_ := set $sections $name $section }}
  {{- end }}
{{- end }}
{{- if and .Values.deviceConfig (not $hasAnySection) }}
  {{- fail "deviceConfig has no section such as nvidia; give it the file's text, with --set-file" }}
{{- end }}
{{- /* resourceNameVGCU is HAMi's older name for this setting. */}}
{{- with get (get $sections "enflame" | default dict) "resourceNameVGCU" }}
  {{- $_ := set $sections.enflame "resourceNameDRSGCU" ($sections.enflame.resourceNameDRSGCU | default .) }}
{{- end }}
{{- toJson $sections }}
{{- end }}

{{/* As JSON, each vendor that is on, by name: its `resources`, with the count first, and its allocation `annotations`. */}}
{{- define "tonnage.vendors" -}}
{{- $data := .Files.Get "files/generated/vendors.yaml" | fromYaml }}
{{- /* Each source is a section's generated data, and the settings that fill it: one mapping, or one for each chip. */}}
{{- $sources := list (list $data.custom (dig "devices" "custom" list .Values.settings)) }}
{{- range $name, $section := include "tonnage.vendorSections" . | fromJson }}
  {{- $generated := get $data.sections $name }}
  {{- $sources = append $sources (list $generated (hasKey $generated "configs" | ternary (dig "configs" $generated.configs $section) (list $section))) }}
{{- end }}
{{- $vendors := dict }}
{{- range $sources }}
  {{- $generated := first . }}
  {{- range $settings := last . }}
    {{- $values := include "tonnage.fill" (list $generated.defaults $settings) | fromJson }}
    {{- range $key, $_ := $values }}
      {{- /* An empty resource name turns the resource off. Any other empty setting leaves the default. */}}
      {{- $value := index $settings $key }}
      {{- if or $value (and (kindIs "string" $value) (hasPrefix "resource" $key)) }}{{ $_ := set $values $key $value }}{{ end }}
    {{- end }}
    {{- range include "tonnage.fill" (list $generated.vendors $values) | fromJsonArray }}
      {{- if first .resources }}
        {{- if hasKey $vendors .name }}{{ fail (printf "two vendors are called %s" .name) }}{{ end }}
        {{- $_ := set $vendors .name . }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if not $vendors }}{{ fail "every vendor is turned off" }}{{ end }}
{{- toJson $vendors }}
{{- end }}

{{/* As JSON, the `resources` and the allocation `annotations` of all vendors together. */}}
{{- define "tonnage.devices" -}}
{{- /* Many templates ask, so the answer is kept in the root. */}}
{{- if not .devices }}
  {{- $resources := list }}
  {{- $extended := (.Files.Get "files/generated/device-config.schema.json" | fromJson).extendedResource }}
  {{- $annotations := (.Files.Get "files/generated/vendors.yaml" | fromYaml).commonAnnotations }}
  {{- range include "tonnage.vendors" . | fromJson }}
    {{- range compact .resources }}
      {{- if has . $resources }}{{ fail (printf "the resource %s is used twice" .) }}{{ end }}
      {{- if or (not (regexMatch $extended .)) (contains "kubernetes.io/" .) (hasPrefix "requests." .) }}
        {{- fail (printf "%q is not an extended resource, such as example.com/gpu" .) }}
      {{- end }}
      {{- $resources = append $resources . }}
    {{- end }}
    {{- $annotations = concat $annotations .annotations }}
  {{- end }}
  {{- $_ := set . "devices" (dict "resources" $resources "annotations" (uniq $annotations)) }}
{{- end }}
{{- toJson .devices }}
{{- end }}
