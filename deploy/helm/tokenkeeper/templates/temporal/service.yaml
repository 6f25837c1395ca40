{{- if include "tokenkeeper.temporal.bundled" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tokenkeeper.temporal.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tokenkeeper.temporal.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7233, targetPort: grpc}
{{- end }}
