apiVersion: apps/v1
kind: Deployment
metadata:
  name: tollgate-scheduler
  namespace: tollgate-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tollgate-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tollgate-scheduler
    spec:
      serviceAccountName: tollgate-scheduler
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: tollgate-scheduler
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      # On loopback in the scheduler's own pod, so that nothing else can reach it.
      - name: extender
        image: controller
        imagePullPolicy: IfNotPresent
        command: [/tollgate, run, --admitter=none, --extender-addr=127.0.0.1:8888]
        args:
        - --log-level=info
        env:
        - name: TOLLGATE_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        ports:
        - name: metrics
          containerPort: 8080
        - name: health
          containerPort: 8081
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 20
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 5
        resources:
          requests: {cpu: 100m, memory: 128Mi}
          limits: {memory: 512Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
      - name: scheduler
        # It must be no newer than the API server, and at most one minor version older.
        image: registry.k8s.io/kube-scheduler:v1.34.3
        command:
        - kube-scheduler
        - --config=/etc/tollgate/scheduler.yaml
        # Its port serves only probes, which need no client certificates from kube-system.
        - --authentication-skip-lookup
        livenessProbe:
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          initialDelaySeconds: 15
          periodSeconds: 20
          timeoutSeconds: 5
        resources:
          requests: {cpu: 100m, memory: 128Mi}
        volumeMounts:
        - {name: configuration, mountPath: /etc/tollgate, readOnly: true}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
      volumes:
      - name: configuration
        configMap:
          name: tollgate-scheduler
