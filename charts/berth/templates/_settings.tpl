{{/* The checks that a JSON Schema cannot make. A policy with bad settings stops the policy server that it shares. */}}
{{- define "berth.checkSettings" -}}
{{- range $list := list "rules" "guards" }}
  {{- $names := list }}
  {{- range get $ $list | default list }}{{ $names = append $names .name }}{{ end }}
  {{- include "berth.checkUnique" (list $list "name" $names) }}
{{- end }}
{{- range $index, $rule := .rules }}
  {{- $path := printf "rules[%d]" $index }}
  {{- $terms := default list .topologySpreadConstraints }}
  {{- $pairs := list }}
  {{- range $terms }}{{ $pairs = append $pairs (printf "%s, %s" .topologyKey .whenUnsatisfiable) }}{{ end }}
  {{- include "berth.checkUnique" (list $path "spread constraint" $pairs) }}
  {{- range compact (list (.affinity).podAffinity (.affinity).podAntiAffinity) }}
    {{- $terms = concat $terms (default list .requiredDuringSchedulingIgnoredDuringExecution) }}
    {{- range .preferredDuringSchedulingIgnoredDuringExecution }}{{ $terms = append $terms .podAffinityTerm }}{{ end }}
  {{- end }}
  {{- range $terms }}
    {{- $selected := keys (default dict (.labelSelector).matchLabels) }}
    {{- range (.labelSelector).matchExpressions }}{{ $selected = append $selected .key }}{{ end }}
    {{- $taken := concat $selected (default list .mismatchLabelKeys) | uniq }}
    {{- include "berth.checkUnique" (list $path "matchLabelKeys entry" (concat $taken (default list .matchLabelKeys))) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a path, a noun and a list. */}}
{{- define "berth.checkUnique" -}}
{{- $seen := dict }}
{{- range index $ 2 }}
  {{- if hasKey $seen . }}{{ fail (printf "policy.settings.%s: the %s %q is used twice" (index $ 0) (index $ 1) .) }}{{ end }}
  {{- $_ := set $seen . true }}
{{- end }}
{{- end }}
