# A Node app under drover, in an image built on drover's Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3 # Scale here: a pod with one worker is the easiest to size and to place.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9615"
    spec:
      terminationGracePeriodSeconds: 60 # more than shutdown_delay + drain_timeout + kill_timeout
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: web
          image: registry.example.com/web:1.0.0
          command: [drover, run]
          args:
            - server.js
            - --name=web
            - --workers=auto # as many as limits.cpu, rounded up
            - --listen=0.0.0.0:3000
            - --admin=0.0.0.0:9615
            - --shutdown-delay=5s # goes on serving while the pod leaves its Service
          env:
            - { name: DROVER_HOME, value: /tmp/drover }
          ports:
            - { name: http, containerPort: 3000 }
            - { name: admin, containerPort: 9615 }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { cpu: "1", memory: 512Mi }
          readinessProbe: # fails while no worker is healthy, and once drover is stopping
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe: # the primary; it replaces hung workers itself
            httpGet: { path: /livez, port: admin }
            periodSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: { app: web }
  ports:
    - { name: http, port: 80, targetPort: http }
