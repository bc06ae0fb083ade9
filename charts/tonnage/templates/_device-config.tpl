{{/*
Stops the install at a deviceConfig that the services would refuse, before it can replace a working pod. Types and
bounds come from files/generated/device-config.schema.json, which is generated from the services' own settings.
*/}}

{{/* As JSON, the content of the value deviceConfig, once it has passed the checks. */}}
{{- define "tonnage.deviceConfig" -}}
{{- $file := dict }}
{{- with .Values.deviceConfig }}
  {{- $text := . }}
  {{- $file = fromYaml . }}
  {{- /* The file may be inside a ConfigMap, or inside the first ConfigMap of a list that has it. */}}
  {{- range dig "items" (list $file) $file | reverse }}
    {{- with dig "data" "device-config.yaml" "" . }}{{ $text = . }}{{ $file = fromYaml . }}{{ end }}
  {{- end }}
  {{- with $file.Error }}{{ fail (printf "deviceConfig is not a YAML mapping: %s" .) }}{{ end }}
  {{- if not $.deviceConfigChecked }}
    {{- include "tonnage.checkDeviceConfig" (list $ $text $file) }}
    {{- $_ := set $ "deviceConfigChecked" true }}
  {{- end }}
{{- end }}
{{- toJson $file }}
{{- end }}

{{/* (root, the file's text, its content): fails at the first mistake in the file. */}}
{{- define "tonnage.checkDeviceConfig" -}}
{{- $schema := (first .).Files.Get "files/generated/device-config.schema.json" | fromJson }}
{{- $file := deepCopy (last .) }}
{{- if gt (len (first .).Values.deviceConfig) (int $schema.maxBytes) }}
  {{- fail (printf "deviceConfig may not exceed %d KiB" (div $schema.maxBytes 1024)) }}
{{- end }}
{{- include "tonnage.checkOneDocument" (first .).Values.deviceConfig }}
{{- include "tonnage.checkOneDocument" (index . 1) }}
{{- include "tonnage.checkKeysOnce" (index . 1) }}
{{- range $name, $section := $file }}
  {{- if hasKey $schema.properties $name }}
    {{- if and (kindIs "slice" $section) (hasKey (get $schema.properties $name).properties "configs") }}
      {{- $section = dict "configs" $section }}
    {{- end }}
    {{- with $section }}{{ include "tonnage.checkValue" (list $name . (get $schema.properties $name)) }}{{ end }}
  {{- else if not (has $name $schema.retired) }}
    {{- /* A section that is missing turns its vendor off, which a typing mistake must not do. */}}
    {{- range $known := without (keys $schema.properties | sortAlpha) "agent" }}
      {{- if and (not (hasKey $file $known)) (include "tonnage.alike" (list $name $known)) }}
        {{- fail (printf "deviceConfig has the unknown section %q; did you mean %s?" $name $known) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* (path, value, schema): fails unless the value fits. Like the services, it takes "4" for 4, and skips unknown keys. */}}
{{- define "tonnage.checkValue" -}}
{{- $path := first . }}
{{- $value := index . 1 }}
{{- $schema := last . }}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
{{- $wanted := "" }}
{{- if $schema.enum }}
  {{- if not (has $value $schema.enum) }}{{ $wanted = printf "one of %s" (compact $schema.enum | join ", ") }}{{ end }}
{{- else if eq $schema.type "object" }}
  {{- if kindIs "map" $value }}
    {{- range $key, $inner := $schema.properties }}
      {{- if not (kindIs "invalid" (index $value $key)) }}
        {{- include "tonnage.checkValue" (list (printf "%s.%s" $path $key) (index $value $key) $inner) }}
      {{- else if has $key ($schema.required | default list) }}
        {{- fail (printf "deviceConfig: %s needs %s" $path $key) }}
      {{- end }}
    {{- end }}
  {{- else }}
    {{- $wanted = "`key: value` lines, with a plain space after each colon" }}
  {{- end }}
{{- else if eq $schema.type "array" }}
  {{- if and (kindIs "slice" $value) (le (len $value) (int ($schema.maxItems | default (len $value)))) }}
    {{- range $index, $item := $value }}
      {{- include "tonnage.checkValue" (list (printf "%s[%d]" $path $index) $item $schema.items) }}
    {{- end }}
  {{- else }}
    {{- $wanted = $schema.maxItems | empty | ternary "a list" (printf "a list of at most %v entries" $schema.maxItems) }}
  {{- end }}
{{- else if eq $schema.type "boolean" }}
  {{- if not (has (lower $text) (list "true" "false" "1" "0")) }}{{ $wanted = "true or false" }}{{ end }}
{{- else if eq $schema.type "string" }}
  {{- if not (kindIs "string" $value) }}
    {{- $wanted = "text" }}
  {{- else if and $schema.maxLength (gt (len $text) (int $schema.maxLength)) }}
    {{- $wanted = printf "at most %v characters" $schema.maxLength }}
  {{- else if not (regexMatch ($schema.pattern | default "") $text) }}
    {{- $wanted = printf "text that matches %s" $schema.pattern }}
  {{- end }}
{{- else }}
  {{- $number := float64 $text }}
  {{- $whole := eq $schema.type "integer" }}
  {{- $valid := and (regexMatch `^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$` $text) (or (not $whole) (eq $number (floor $number))) }}
  {{- $low := dig "minimum" $number $schema }}
  {{- $high := dig "maximum" $number $schema }}
  {{- if not (and $valid (ge $number $low) (le $number $high)) }}
    {{- $wanted = printf "a %s from %s to %s" (ternary "whole number" "number" $whole) (toJson $low) (toJson $high) }}
  {{- end }}
{{- end }}
{{- with $wanted }}{{ fail (printf "deviceConfig: %s must be %s, not %s" $path . (toRawJson $value | trunc 80)) }}{{ end }}
{{- end }}

{{/* (text): fails if the text holds several YAML documents, of which Helm would read only the first. */}}
{{- define "tonnage.checkOneDocument" -}}
{{- $count := 0 }}
{{- range regexSplit `(?m)^---(\s|$)` . -1 }}{{ if fromYaml . }}{{ $count = add1 $count }}{{ end }}{{ end }}
{{- if gt $count 1 }}{{ fail (printf "deviceConfig holds %d documents divided by ---, and may hold one" $count) }}{{ end }}
{{- end }}

{{/* (text): fails if a key that begins a line is set twice in one mapping. Helm would silently keep the last. */}}
{{- define "tonnage.checkKeysOnce" -}}
{{- /* Each entry is a key of a mapping that is still open, with its indentation. */}}
{{- $open := list }}
{{- range $index, $line := splitList "\n" (trimPrefix "\ufeff" .) }}
  {{- if regexMatch `^\s*[^\s#]` $line }}
    {{- $margin := regexFind `^ *` $line }}
    {{- $kept := list }}
    {{- range $open }}{{ if le (first .) (len $margin) }}{{ $kept = append $kept . }}{{ end }}{{ end }}
    {{- $open = $kept }}
    {{- with regexFind `^ *(- +)*[\w.-]+:(\s|$)` $line }}
      {{- $indent := regexFind `^ *(- +)*` . }}
      {{- $entry := list (len $indent) (trimPrefix $indent . | trim | trimSuffix ":") }}
      {{- if has $entry $open }}{{ fail (printf "deviceConfig, line %d: %q is set twice" (add1 $index) (last $entry)) }}{{ end }}
      {{- $open = append $open $entry }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* (name, name): not empty if the two look alike, in that four fifths of their letters are common to both, in order. */}}
{{- define "tonnage.alike" -}}
{{- $others := splitList "" (last .) }}
{{- /* The longest common subsequence, a row at a time. */}}
{{- $above := list 0 }}
{{- range $others }}{{ $above = append $above 0 }}{{ end }}
{{- range $letter := splitList "" (trunc 100 (first .)) }}
  {{- $row := list 0 }}
  {{- range $at, $other := $others }}
    {{- $row = append $row (eq $letter $other | ternary (add1 (index $above $at)) (max (last $row) (index $above (add1 $at)))) }}
  {{- end }}
  {{- $above = $row }}
{{- end }}
{{- if ge (mul 10 (last $above)) (mul 4 (add (len (first .)) (len $others))) }}alike{{ end }}
{{- end }}
