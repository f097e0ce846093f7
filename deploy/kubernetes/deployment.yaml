# UNTESTED: these manifests match the Kubernetes schemas, but have never been applied. See docs/scale.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: facevouch
  labels:
    app.kubernetes.io/name: facevouch
spec:
  replicas: 2
  strategy:
    type: Recreate # a new release migrates the database, which the earlier release must not be using
  selector:
    matchLabels:
      app.kubernetes.io/name: facevouch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: facevouch
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 110 # the preStop delay, and 100 s for the slowest upload or capture
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000 # the image's user
        runAsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: facevouch
      containers:
        - name: facevouch
          image: registry.example.com/facevouch:latest # build it from the Dockerfile
          ports:
            - name: http
              containerPort: 8000
          env:
            # Both are required. Without the second, each replica would use a database of its own.
            - name: FACEVOUCH_API_KEY
              valueFrom:
                secretKeyRef: { name: facevouch, key: FACEVOUCH_API_KEY }
            - name: FACEVOUCH_DATABASE
              valueFrom:
                secretKeyRef: { name: facevouch, key: FACEVOUCH_DATABASE }
          envFrom: # any further setting, such as PGPASSWORD or FACEVOUCH_WEBHOOK_URL
            - secretRef: { name: facevouch }
          resources:
            # The thread count follows the CPU limit. The memory covers two workers on the most demanding files.
            requests: { cpu: "2", memory: 4Gi }
            limits: { cpu: "2", memory: 4Gi }
          startupProbe: # the port opens once the models are loaded and the database is migrated
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe: # it does not use the database, so an outage restarts no replica
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            preStop: # proxies remove the endpoint before SIGTERM closes the port
              sleep: { seconds: 10 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: temporary
              mountPath: /tmp
      volumes:
        - name: temporary
          emptyDir: { medium: Memory, sizeLimit: 64Mi }
