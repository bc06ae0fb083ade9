{{- if .Values.allocationPolicy.enabled }}
{{- $writers := list }}
{{- range without (include "tonnage.services" . | splitList " ") "admission" "topology" }}
{{- $writers = append $writers (printf "system:serviceaccount:%s:tonnage-%s" $.Release.Namespace .) }}
{{- end }}
{{- range .Values.allocationPolicy.serviceAccounts }}
{{- $writers = append $writers (printf "system:serviceaccount:%s" (replace "/" ":" .)) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tonnage-allocations
  labels:
    {{- include "tonnage.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- /* A write to a pod's status can change its annotations, and so can either kind of Binding. */}}
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
  matchConditions:
    - name: not-a-writer
      expression: {{ printf "!(request.userInfo.username in %s)" (include "tonnage.cel" $writers) | toJson }}
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: changed
      expression: >-
        {{ include "tonnage.cel" (include "tonnage.devices" . | fromJson).annotations }}.filter(key,
        key in variables.after
        ? !(key in variables.before) || variables.before[key] != variables.after[key]
        : key in variables.before)
  validations:
    - expression: size(variables.changed) == 0
      reason: Forbidden
      message: only Tonnage and the device plugins may write allocation annotations
      messageExpression: >-
        "only Tonnage and the device plugins may write " + variables.changed[0]
        + "; a plugin's account belongs in the chart's allocationPolicy.serviceAccounts"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tonnage-allocations
  labels:
    {{- include "tonnage.labels" . | nindent 4 }}
spec:
  policyName: tonnage-allocations
  validationActions: {{ toJson .Values.allocationPolicy.actions }}
{{- end }}
