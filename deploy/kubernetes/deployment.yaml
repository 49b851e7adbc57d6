apiVersion: apps/v1
kind: Deployment
metadata:
  name: coldpress
  labels:
    app.kubernetes.io/name: coldpress
spec:  # the autoscaler sets the number of replicas
  selector:
    matchLabels:
      app.kubernetes.io/name: coldpress
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: coldpress
    spec:
      terminationGracePeriodSeconds: 45  # more than --drain-delay and --timeout together
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: coldpress
          args: [/models, --threads, "2", --drain-delay, "10", --timeout, "30"]
          env:
            - name: COLDPRESS_API_KEY
              valueFrom:
                secretKeyRef:
                  name: coldpress
                  key: api-key
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
          # The ports open before any model is compiled, so a slow model needs no longer probe.
          startupProbe:
            httpGet:
              path: /v2/health/live
              port: http
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet:
              path: /v2/health/ready
              port: http
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /v2/health/live
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
            limits:
              memory: 4Gi  # two versions, and the process that compiles the second
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: coldpress-models
            readOnly: true
        - name: scratch  # compiled models and kernels
          emptyDir:
            sizeLimit: 8Gi
