apiVersion: apps/v1
kind: Deployment
metadata:
  name: capiguard
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: capiguard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: capiguard
    spec:
      serviceAccountName: capiguard
      # A preference, so that a management cluster of one node runs both replicas.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          # Counting the pods that a rollout is about to remove could leave both new ones on one node.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: capiguard
      nodeSelector:
        kubernetes.io/os: linux
      # As Cluster API's own managers do.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      # The image has a numeric user, and OpenShift refuses a pod that names one.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: capiguard:latest
          # For the tag "latest" the default is to pull, and a local name has nowhere to pull from.
          imagePullPolicy: IfNotPresent
          args:
            - --webhook-addr=:9443
            - --diagnostics-address=:8443
            - --health-addr=:9440
            - --webhook-cert-dir=/etc/capiguard/tls
            - --preflight=enforce
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8443}
            - {name: health, containerPort: 9440}
          # Nothing listens until the API server has answered, which may be slow after an outage.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          # No limits: memory grows with the fleet, and a throttled webhook times out and is skipped.
          resources:
            requests: {cpu: 50m, memory: 160Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tls, mountPath: /etc/capiguard/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: capiguard-tls}
