{{/* Refuses values that the schema can't judge, or could refuse only with a pattern for a message. */}}
{{- define "trialtap.check" -}}
{{- if not (regexMatch "^([A-Za-z0-9.-]+(:[0-9]+)?/)?[a-z0-9._/-]+$" .Values.image.repository) }}
  {{- fail "image.repository must be a name such as registry.example/trialtap: put the tag in image.tag" }}
{{- end }}
{{- if and .Values.mlflow.secret (not .Values.mlflow.url) }}
  {{- fail "mlflow.secret is the login for a server: set mlflow.url too" }}
{{- end }}
{{- if and .Values.mlflow.url (not (regexMatch "^https?://[^/@ ]+(/[^ ]*)?$" .Values.mlflow.url)) }}
  {{- fail "mlflow.url must be http://HOST:PORT or https://HOST, with no password: put a login in mlflow.secret" }}
{{- end }}
{{- $setBy := dict
  "TRIALTAP_IMAGE" "image" "TRIALTAP_KATIB" "katib.enabled" "TRIALTAP_DB_MANAGER" "katib.dbManager"
  "TRIALTAP_MLFLOW" "mlflow.url" "TRIALTAP_MLFLOW_SECRET" "mlflow.secret"
  "TRIALTAP_CERT_SECRET" "certManager.enabled" "TRIALTAP_CERT_DIR" "certManager.enabled" }}
{{- $fixed := list "TRIALTAP_LISTEN" "TRIALTAP_OPS_LISTEN" "TRIALTAP_SERVICE" "TRIALTAP_REGISTRATION" }}
{{- range $variable, $_ := .Values.env }}
  {{- if hasKey $setBy $variable }}
    {{- fail (printf "env.%s is set by the chart: use the value %s" $variable (get $setBy $variable)) }}
  {{- else if has $variable $fixed }}
    {{- fail (printf "env.%s is set by the chart, and other objects depend on it: remove it" $variable) }}
  {{- end }}
{{- end }}
{{- end }}
