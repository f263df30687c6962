{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "berth.controller" -}}
{{ .Release.Name | trunc 52 | trimSuffix "-" }}-controller
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.serviceLBNamespace" -}}
{{ (default dict (default dict .Values.policy.settings).sources).serviceLBNamespace | default "kube-system" }}
{{- end }}

{{/* The loops that are on, separated by commas. */}}
{{- define "berth.loops" -}}
{{- $on := list }}
{{- range $name, $isOn := .Values.controller.loops }}{{ if $isOn }}{{ $on = append $on $name }}{{ end }}{{ end }}
{{- join "," $on | required "controller.loops are all off: set controller.enabled=false instead" }}
{{- end }}
