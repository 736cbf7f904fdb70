apiVersion: apps/v1
kind: Deployment
metadata:
  name: tollgate
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: tollgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tollgate
    spec:
      serviceAccountName: tollgate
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
                  app.kubernetes.io/name: tollgate
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: controller
        # Point this at your registry with kustomize's `images` field.
        image: controller
        imagePullPolicy: IfNotPresent
        command: [/tollgate, run]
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
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 20
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 5
        # Sized for 10,000 waiting pods on 5,000 nodes: see docs/performance.md.
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
          limits:
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
