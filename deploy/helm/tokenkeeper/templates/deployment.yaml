{{- $credentials := include "tokenkeeper.credentials" . | trim -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tokenkeeper.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "tokenkeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tokenkeeper.labels" (dict "root" . "extra" .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tokenkeeper.serviceAccount" . }}
      automountServiceAccountToken: true
      # A Service named tokenkeeper-* would add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: worker
          image: {{ include "tokenkeeper.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tokenkeeper]
          args:
            - run
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.clusterSelector }}
            - {{ printf "--cluster-selector=%s" . | quote }}
            {{- end }}
          env:
            {{- include "tokenkeeper.env" . | trim | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ include "tokenkeeper.port" . }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "tokenkeeper.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $credentials }}
            - {name: credentials, mountPath: /var/run/secrets/tokenkeeper, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # In memory, because workload clusters' client keys pass through it.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- with $credentials }}
        - name: credentials
          projected:
            defaultMode: 288 # 0440
            sources: {{- nindent 14 . }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.spreadAcross }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tokenkeeper.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- include "tokenkeeper.placement" . | trim | nindent 6 }}
