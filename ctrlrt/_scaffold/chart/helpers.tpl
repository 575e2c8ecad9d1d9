{{- /* Refuses values that would be ignored, or that the roles and the Pod were not made for.
       `extra` is for other templates, and a parent chart passes `global` and `enabled`. */ -}}
{{- define "CHART.check" -}}
{{- $facts := include "CHART.facts" . | fromYaml -}}
{{- range $name, $_ := .Values -}}
  {{- if not (has $name (concat $facts.values (list "extra" "global" "enabled"))) -}}
    {{- fail (printf "there is no value %s: the values are %s" $name (join ", " $facts.values)) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $kind := dict "image" "string" "crds" "bool" "certManager" "bool" -}}
  {{- if and (has $name $facts.values) (not (kindIs $kind (get $.Values $name))) -}}
    {{- fail (printf "%s must be a %s" $name $kind) -}}
  {{- end -}}
{{- end -}}
{{- range $name := list "resources" "settings" "secretSettings" -}}
  {{- if not (kindIs "map" (get $.Values $name | default dict)) -}}
    {{- fail (printf "%s must be a map" $name) -}}
  {{- end -}}
{{- end -}}
{{- if not (regexMatch "^[0-9]+$" (toString .Values.replicas)) -}}
  {{- fail "replicas must be a whole number, 0 or more" -}}
{{- end -}}
{{- if and (gt (int .Values.replicas) 1) (not $facts.elects) -}}
  {{- fail "several replicas need leader election: write the chart again without --leader-elect=false" -}}
{{- end -}}
{{- $settings := .Values.settings | default dict -}}
{{- $secrets := .Values.secretSettings | default dict -}}
{{- range $name := keys $settings $secrets | sortAlpha -}}
  {{- if has $name $facts.fixed -}}
    {{- fail (printf "the setting %s shapes the roles, the Pod or the Leases: pass --%s to `ctrlrt manifests --helm`, after --" $name $name) -}}
  {{- else if not (hasKey $facts.kinds $name) -}}
    {{- fail (printf "there is no setting %s: a release can set %s" $name (keys $facts.kinds | sortAlpha | join ", ")) -}}
  {{- else if and (eq (get $facts.kinds $name) "secret") (hasKey $settings $name) -}}
    {{- fail (printf "the setting %s is secret: put it in a Secret, and name that in secretSettings" $name) -}}
  {{- end -}}
{{- end -}}
{{- range $name := $facts.required -}}
  {{- if and (kindIs "invalid" (index $settings $name)) (not (index $secrets $name)) -}}
    {{- fail (printf "the setting %s is required: give it in %s" $name (eq (get $facts.kinds $name) "secret" | ternary "secretSettings" "settings")) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- /* One value as the text of a flag. A values file turns 1.10 into 1.1 and `no` into false, so text needs quotes. */ -}}
{{- define "CHART.text" -}}
{{- if kindIs "string" .value -}}
  {{- .value -}}
{{- else if has (kindOf .value) (list "map" "slice" "invalid") -}}
  {{- fail (printf "settings.%s has a list, a map or null where one value belongs" .name) -}}
{{- else if and (eq .kind "scalar") (lt (float64 .value) 9e15) (gt (float64 .value) -9e15) -}}
  {{- toJson .value -}}
{{- else -}}
  {{- fail (printf "settings.%s must be text: put its value in quotes, or use --set-string" .name) -}}
{{- end -}}
{{- end -}}

{{- /* The flags for `settings`. A flag wins over its variable, so one that comes from a Secret is left out. */ -}}
{{- define "CHART.args" -}}
{{- $kinds := (include "CHART.facts" . | fromYaml).kinds -}}
{{- range $name, $value := .Values.settings -}}
  {{- $kind := get $kinds $name -}}
  {{- $texts := list -}}
  {{- if or (kindIs "invalid" $value) (get ($.Values.secretSettings | default dict) $name) -}}
  {{- else if and (eq $kind "collection") (has (kindOf $value) (list "map" "slice")) -}}
    {{- $items := list -}}
    {{- range $key, $item := $value -}}
      {{- $text := include "CHART.text" (dict "name" $name "kind" "text" "value" $item) -}}
      {{- if kindIs "map" $value }}{{ $text = printf "%s=%s" $key $text }}{{ end -}}
      {{- if contains "," $text }}{{ fail (printf "an item of settings.%s holds a comma, which would split it" $name) }}{{ end -}}
      {{- $items = append $items $text -}}
    {{- end -}}
    {{- $texts = list (join "," $items) -}}
  {{- else -}}
    {{- $texts = list (include "CHART.text" (dict "name" $name "kind" $kind "value" $value)) -}}
  {{- end -}}
  {{- /* The kubelet expands $(NAME) and turns $$ into $. Helm deletes "<no value>" from what it renders. */ -}}
  {{- range $texts }}
- {{ printf "--%s=%s" $name . | replace "$" "$$" | quote | replace "<no value>" "\\x3cno value>" }}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- /* The fixed variables, and those for `secretSettings`. */ -}}
{{- define "CHART.env" -}}
{{- $env := (include "CHART.facts" . | fromYaml).environment -}}
{{- range $name, $source := .Values.secretSettings -}}
  {{- if not (kindIs "invalid" $source) -}}
    {{- if not (and (kindIs "map" $source) (kindIs "string" $source.name) (kindIs "string" $source.key)) -}}
      {{- fail (printf "secretSettings.%s takes a Secret's name and key as text, such as {name: my-secret, key: token}" $name) -}}
    {{- end -}}
    {{- $variable := printf "CTRLRT_%s" ($name | replace "-" "_" | upper) -}}
    {{- $env = append $env (dict "name" $variable "valueFrom" (dict "secretKeyRef" $source)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $env -}}
{{- end -}}
