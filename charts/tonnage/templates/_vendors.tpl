{{/* Each vendor section that is on, as JSON: deviceConfig's keys, overridden by those of the settings. */}}
{{- define "tonnage.vendorSections" -}}
{{- $file := dict }}
{{- with .Values.deviceConfig }}
  {{- $text := . }}
  {{- $file = fromYaml . }}
  {{- /* It may be in a ConfigMap, or in the first of a list of them that has it. */}}
  {{- range dig "items" (list $file) $file | reverse }}
    {{- with dig "data" "device-config.yaml" "" . }}{{ $text = . }}{{ $file = fromYaml . }}{{ end }}
  {{- end }}
  {{- with $file.Error }}{{ fail (printf "deviceConfig is not a YAML mapping: %s" .) }}{{ end }}
  {{- if not $.deviceConfigChecked }}
    {{- include "tonnage.checkDeviceConfig" (list $ $text $file) }}
    {{- $_ := set $ "deviceConfigChecked" true }}
  {{- end }}
{{- end }}
{{- $table := .Files.Get "files/vendors.yaml" | fromYaml }}
{{- $names := list "iluvatars" "vnpus" }}
{{- range $table.fixed }}{{ $names = append $names .section }}{{ end }}
{{- $sections := dict }}
{{- $known := false }}
{{- range $name := uniq $names }}
  {{- $known = or $known (hasKey $file $name) }}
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
{{- if and .Values.deviceConfig (not $known) }}
  {{- fail "deviceConfig has no section such as nvidia; give it the file's text, with --set-file" }}
{{- end }}
{{- with get (get $sections "enflame" | default dict) "resourceNameVGCU" }}
  {{- $_ := set $sections.enflame "resourceNameDRSGCU" ($sections.enflame.resourceNameDRSGCU | default .) }}
{{- end }}
{{- toJson $sections }}
{{- end }}

{{/* By vendor, as JSON: its `resources`, and its `pair` and other `annotations`. */}}
{{- define "tonnage.vendors" -}}
{{- $table := .Files.Get "files/vendors.yaml" | fromYaml }}
{{- $sections := include "tonnage.vendorSections" . | fromJson }}
{{- $vendors := list }}
{{- range $word, $vendor := $table.fixed }}
  {{- if hasKey $sections $vendor.section }}
    {{- $resources := list }}
    {{- range $vendor.resources }}
      {{- $resources = append $resources (dig $vendor.section (first .) (last .) $sections) }}
    {{- end }}
    {{- $vendors = append $vendors (dict "word" $word "resources" $resources "pair" $vendor.pair "annotations" $vendor.annotations) }}
  {{- end }}
{{- end }}
{{- if hasKey $sections "iluvatars" }}
  {{- $chips := list }}
  {{- range $table.iluvatars }}
    {{- $chips = append $chips (dict "commonWord" . "resourceCountName" (printf "iluvatar.ai/%s-vgpu" .) "resourceMemoryName" (printf "iluvatar.ai/%s.vMem" .) "resourceCoreName" (printf "iluvatar.ai/%s.vCore" .)) }}
  {{- end }}
  {{- range dig "configs" $chips $sections.iluvatars }}
    {{- $vendors = append $vendors (dict "word" .commonWord "resources" (list .resourceCountName .resourceMemoryName .resourceCoreName) "pair" .commonWord) }}
  {{- end }}
{{- end }}
{{- if hasKey $sections "vnpus" }}
  {{- $chips := list }}
  {{- range $table.vnpus }}
    {{- $chips = append $chips (dict "commonWord" . "resourceName" (printf "huawei.com/%s" .) "resourceMemoryName" (printf "huawei.com/%s-memory" .) "resourceCoreName" (printf "huawei.com/%s-core" .)) }}
  {{- end }}
  {{- range dig "configs" $chips $sections.vnpus }}
    {{- $vendors = append $vendors (dict "word" .commonWord "resources" (list .resourceName .resourceMemoryName .resourceCoreName) "pair" .commonWord "annotations" (list (printf "huawei.com/%s" .commonWord) "predicate-time")) }}
  {{- end }}
{{- end }}
{{- range dig "devices" "custom" list .Values.settings }}
  {{- $keys := list (.allocatedKey | default (printf "hami.io/%s-devices-allocated" .name)) (.toAllocateKey | default (printf "hami.io/%s-devices-to-allocate" .name)) }}
  {{- $vendors = append $vendors (dict "word" .name "resources" (list .resourceCountName .resourceMemoryName .resourceCoreName) "annotations" $keys) }}
{{- end }}
{{- $on := dict }}
{{- range $vendors }}
  {{- if first .resources }}
    {{- if hasKey $on .word }}{{ fail (printf "two vendors are called %s" .word) }}{{ end }}
    {{- $_ := set $on .word . }}
  {{- end }}
{{- end }}
{{- if not $on }}{{ fail "every vendor is turned off" }}{{ end }}
{{- toJson $on }}
{{- end }}

{{/* Over all vendors, as JSON: `resources`, and allocation `annotations`. */}}
{{- define "tonnage.devices" -}}
{{- $resources := list }}
{{- $extended := (.Files.Get "files/device-config.schema.json" | fromJson).extendedResource }}
{{- $annotations := (.Files.Get "files/vendors.yaml" | fromYaml).common }}
{{- range include "tonnage.vendors" . | fromJson }}
  {{- range compact .resources }}
    {{- if has . $resources }}{{ fail (printf "the resource %s is used twice" .) }}{{ end }}
    {{- if or (not (regexMatch $extended .)) (contains "kubernetes.io/" .) (hasPrefix "requests." .) }}
      {{- fail (printf "%q is not an extended resource, such as example.com/gpu" .) }}
    {{- end }}
    {{- $resources = append $resources . }}
  {{- end }}
  {{- with .pair }}
    {{- $annotations = concat $annotations (list (printf "hami.io/%s-devices-allocated" .) (printf "hami.io/%s-devices-to-allocate" .)) }}
  {{- end }}
  {{- $annotations = concat $annotations (.annotations | default list) }}
{{- end }}
{{- toJson (dict "resources" $resources "annotations" (uniq $annotations)) }}
{{- end }}

{{/* A list of strings, as a CEL literal. */}}
{{- define "tonnage.cel" -}}
[{{ range $index, $text := . }}{{ if $index }}, {{ end }}{{ toJson $text }}{{ end }}]
{{- end }}
